// Lookahead's two ops in plain HLO.
#ifndef TFO_CC_XLA_PLAIN_LOOKAHEAD_H_
#define TFO_CC_XLA_PLAIN_LOOKAHEAD_H_

#include "cc/rules/lookahead.h"
#include "cc/xla/plain_apply.h"

namespace tfo::hlo {

inline void PlainSync(const LookaheadSignature& s, const Inputs& inputs,
                      Variables& variables) {
  const Value due =
      lookahead::IsSyncStep<Value>(inputs[s.step], inputs[s.sync_period]) &&
      Value(xla::Not(inputs[s.skip]));
  const xla::XlaOp scalars = xla::Tuple(
      due.op().builder(), {inputs[s.slow_step_size], inputs[s.step]});
  variables.When(due.op(), scalars, [&](Variables& v, xla::XlaOp given) {
    const Value step_size = xla::GetTupleElement(given, 0);
    for (int i = 0; i < s.group.size(); ++i) {
      const Dims dims = v.DimsOfWeights(i);
      const xla::XlaOp slow = v.Read(s.slow + i, dims);
      const xla::PrimitiveType type = TypeOf(slow);
      const xla::XlaOp fast = xla::ConvertElementType(v.Read(i, dims), type);
      const xla::XlaOp synced =
          lookahead::Synced<Value>(slow, fast, step_size.As(type)).op();
      xla::XlaOp rounded = synced;
      if (s.rounding.IsStochastic(v.stored()[i].type)) {
        const Rounding round(xla::GetTupleElement(given, 1),
                             s.rounding.Position(i));
        rounded = round(synced, TypeOf(v.Read(i, dims)), rounding::kSync);
      }
      if (s.touched == kAbsent) {
        v.Write(s.slow + i, synced);
        v.Write(i, rounded);
        continue;
      }
      const xla::XlaOp touched = v.Read(s.touched + i, {dims[0]});
      v.Write(s.slow + i, SelectRows(touched, synced, slow));
      v.Write(i, SelectRows(touched, rounded, fast));
      v.Write(s.touched + i, Zeros(touched, {dims[0]}));
    }
  });
}

inline void PlainPrepare(const LookaheadSignature& s, const Inputs& inputs,
                         Variables& variables) {
  const xla::XlaOp skip = inputs[s.skip];
  xla::XlaOp all_started = variables.Read(s.started, {});
  for (int i = 1; i < s.group.size(); ++i) {
    all_started = all_started & variables.Read(s.started + i, {});
  }
  variables.When(
      xla::Not(all_started | skip), skip, [&](Variables& v, xla::XlaOp) {
        for (int i = 0; i < s.group.size(); ++i) {
          const Dims dims = v.DimsOfWeights(i);
          const xla::XlaOp slow = v.Read(s.slow + i, dims);
          const xla::XlaOp fast =
              xla::ConvertElementType(v.Read(i, dims), TypeOf(slow));
          v.Write(s.slow + i,
                  xla::Select(v.Read(s.started + i, {}), slow, fast));
          v.Write(s.started + i, xla::ConstantR0(slow.builder(), true));
        }
      });

  for (int i = 0; s.touched != kAbsent && i < s.group.size(); ++i) {
    const int64_t height = variables.DimsOfWeights(i)[0];
    if (height == 0) continue;
    const xla::XlaOp touched = variables.Read(s.touched + i, {height});
    if (s.indices == kAbsent) {
      variables.Write(s.touched + i, touched | xla::Not(skip));
      continue;
    }
    variables.Write(s.touched + i,
                    WithMarks(touched, inputs[s.indices + i], skip));
  }
}

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_PLAIN_LOOKAHEAD_H_
