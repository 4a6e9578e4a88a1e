// The upkeep of averages and sums in plain HLO.
#ifndef TFO_CC_XLA_PLAIN_UPKEEP_H_
#define TFO_CC_XLA_PLAIN_UPKEEP_H_

#include "cc/calls/upkeep.h"
#include "cc/xla/plain_apply.h"

namespace tfo::hlo {

// The averages of some rows, from their weights and stamps.
inline xla::XlaOp CaughtUpRows(xla::XlaOp average, xla::XlaOp weights,
                               xla::XlaOp stamps, xla::XlaOp clock) {
  const xla::PrimitiveType type = TypeOf(average);
  const auto spread = [&](Value x) {
    return xla::BroadcastInDim(x.As(type).op(), DimsOf(average), {0});
  };
  const Value kept = idle_rows::Kept<Value>(clock, stamps);
  const Value caught_up = idle_rows::CaughtUp<Value>(
      average, Value(weights).As(type), spread(kept), spread(1.0 - kept));
  return SelectRows(xla::Le(stamps, clock), average, caught_up.op());
}

// Returns `clock`, by way of a term that depends on `average` and is always 0.
// XLA would copy stamps that it could write before `average` has read them.
inline xla::XlaOp OnceRead(xla::XlaOp clock, xla::XlaOp average) {
  const Dims zeros(DimsOf(average).size(), 0), ones(zeros.size(), 1);
  const Value first = xla::Reshape(xla::Slice(average, zeros, ones, ones), {});
  const Value never = first > kInfinity;
  return clock + never.As(xla::F64).op();
}

inline void PlainCatchUpListed(const UpkeepSignature& s, const Inputs& inputs,
                               Variables& v) {
  for (int i = 0; i < s.group.size(); ++i) {
    const Dims dims = v.DimsOfWeights(i);
    if (Product(dims) == 0) continue;
    const xla::XlaOp ids =
        UnlessSkipped(inputs[s.skip], ValidIds(inputs[s.indices + i], dims[0]));
    const xla::XlaOp weights = v.Read(i, dims), clock = inputs[s.clock];
    const xla::XlaOp stamps = v.Read(s.stamps + i, {dims[0]});
    const xla::XlaOp old_stamps = GatherRows(stamps, ids);
    xla::XlaOp average = v.Read(s.average + i, dims);
    // A repeated id writes the same row again.
    average =
        ScatterRows(Scatter::kReplace, average, ids,
                    CaughtUpRows(GatherRows(average, ids),
                                 GatherRows(weights, ids), old_stamps, clock));
    v.Write(s.average + i, average);
    v.Write(s.stamps + i,
            ScatterRows(Scatter::kReplace, stamps, ids,
                        xla::Broadcast(OnceRead(clock, average), DimsOf(ids))));
  }
}

// Also for marks: a pass over the table, which catches up every row.
inline void PlainCatchUpAll(const UpkeepSignature& s, const Inputs& inputs,
                            Variables& variables) {
  const auto catch_up = [&](Variables& v, xla::XlaOp clock) {
    for (int i = 0; i < s.group.size(); ++i) {
      const Dims dims = v.DimsOfWeights(i);
      if (Product(dims) == 0) continue;
      const xla::XlaOp weights = v.Read(i, dims);
      const xla::XlaOp average =
          CaughtUpRows(v.Read(s.average + i, dims), weights,
                       v.Read(s.stamps + i, {dims[0]}), clock);
      v.Write(s.average + i, average);
      v.Write(s.stamps + i,
              xla::Broadcast(OnceRead(clock, average), {dims[0]}));
    }
  };
  variables.When(xla::Not(inputs[s.skip]), inputs[s.clock], catch_up);
}

inline void PlainMark(const UpkeepSignature& s, const Inputs& inputs,
                      Variables& v) {
  for (int i = 0; i < s.group.size(); ++i) {
    const int64_t height = v.DimsOfWeights(i)[0];
    if (height == 0) continue;
    const xla::XlaOp marks = v.Read(s.marks + i, {height});
    if (s.indices == kAbsent || s.indices_are_marks) {
      xla::XlaOp chosen = xla::Not(inputs[s.skip]);
      if (s.indices_are_marks) chosen = chosen & inputs[s.indices + i];
      v.Write(s.marks + i, marks | chosen);
      continue;
    }
    v.Write(s.marks + i,
            WithMarks(marks, inputs[s.indices + i], inputs[s.skip]));
  }
}

inline void PlainClear(const UpkeepSignature& s, const Inputs& inputs,
                       Variables& v) {
  const xla::XlaOp skip = inputs[s.skip];
  for (int i = 0; i < s.group.size(); ++i) {
    const Dims dims = v.DimsOfWeights(i);
    const xla::XlaOp sum = v.Read(i, dims), zeros = Zeros(sum, dims);
    if (s.marks == kAbsent) {
      v.Write(i, xla::Select(skip, sum, zeros));
      continue;
    }
    const xla::XlaOp marks = v.Read(s.marks + i, {dims[0]});
    v.Write(i, SelectRows(marks & xla::Not(skip), zeros, sum));
    v.Write(s.marks + i, marks & skip);
  }
}

inline void PlainUpkeep(const UpkeepSignature& s, const Inputs& inputs,
                        Variables& variables) {
  using Job = call::Upkeep::Job;
  if (s.job == Job::kMark) return PlainMark(s, inputs, variables);
  if (s.job == Job::kClear) return PlainClear(s, inputs, variables);
  if (s.sparse() && !s.indices_are_marks) {
    return PlainCatchUpListed(s, inputs, variables);
  }
  PlainCatchUpAll(s, inputs, variables);
}

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_PLAIN_UPKEEP_H_
