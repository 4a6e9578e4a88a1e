// Lookahead's passes over the slow weights.
#ifndef TFO_CC_CPU_SLOW_WEIGHTS_H_
#define TFO_CC_CPU_SLOW_WEIGHTS_H_

#include <vector>

#include "cc/cpu/arrays.h"
#include "cc/cpu/chunks.h"
#include "cc/cpu/loops.h"
#include "cc/cpu/marks.h"
#include "cc/rules/lookahead.h"

namespace tfo::cpu::TFO_ISA {

template <class Stored>
class SlowWeights {
 public:
  using T = Compute<Stored>;

  SlowWeights(const SlowPair& pair, Encoding encoding)
      : fast_(pair.fast, encoding), slow_(static_cast<T*>(pair.slow)) {}

  TFO_KERNEL void Copy(int64_t offset, int64_t size) const {
    ForEach<T>(size, [=, fast = fast_, slow = slow_](auto lanes, int64_t i) {
      Store(fast.template Load<decltype(lanes)>(offset + i), slow + offset + i);
    });
  }

  TFO_KERNEL void Sync(int64_t offset, int64_t size, T step_size) const {
    ForEach<T>(size, [=, fast = fast_, slow = slow_](auto lanes, int64_t k) {
      using V = decltype(lanes);
      const int64_t i = offset + k;
      const V synced = lookahead::Synced(
          Load<V>(slow + i), fast.template Load<V>(i), V(step_size));
      Store(synced, slow + i);
      fast.Store(synced, i);
    });
  }

  void SyncMarked(bool* touched, int64_t begin, int64_t end, int64_t row_size,
                  T step_size) const {
    const auto prefetch = [&](int64_t row) {
      PrefetchRow(fast_, row * row_size, row_size);
      PrefetchRow(slow_ + row * row_size, row_size);
    };
    const auto sync = [&](int64_t row) {
      Sync(row * row_size, row_size, step_size);
    };
    TakeMarks<kPrefetchRowsAhead>(touched, begin, end, prefetch, sync);
  }

 private:
  const Array<Stored> fast_;
  T* const slow_;
};

inline void MarkRows(const SlowPair& pair) {
  if (pair.mark_all) {
    std::fill_n(pair.touched, pair.num_rows, true);
    return;
  }
  const Indices rows = pair.rows_to_mark;
  const auto mark = [&](int64_t row) {
    if (row >= 0 && row < pair.num_rows) pair.touched[row] = true;
  };
  if (rows.are_marks) return ForEachMark(rows, mark);
  for (int64_t i = 0; i < rows.count; ++i) mark(rows[i]);
}

inline void PrepareSlow(const call::Lookahead& call, ThreadPool& pool) {
  const std::vector<SlowPair>& pairs = call.pairs;
  Chunks chunks;
  for (const SlowPair& pair : pairs) chunks.Add(*pair.started ? 0 : pair.size);
  WithStorage(call.dtype, false, [&](auto* type) {
    using Stored = std::remove_pointer_t<decltype(type)>;
    chunks.Run(pool, chunks.All(), Order::kForward, [&](const Chunk& chunk) {
      SlowWeights<Stored>(pairs[chunk.variable], {call.dtype})
          .Copy(chunk.begin, chunk.end - chunk.begin);
    });
  });
  for (const SlowPair& pair : pairs) {
    *pair.started = true;
    if (pair.touched != nullptr) MarkRows(pair);
  }
}

inline void Sync(const call::Lookahead& call, ThreadPool& pool) {
  const std::vector<SlowPair>& pairs = call.pairs;
  const double slow_step_size = *call.scalars.slow_step_size;
  Chunks chunks;
  for (const SlowPair& pair : pairs) {
    if (pair.touched == nullptr || pair.size == 0) {
      chunks.Add(pair.size);
    } else {
      chunks.Add(pair.num_rows, CostOfScanningRow(pair.size / pair.num_rows));
    }
  }
  WithStorage(call.dtype, false, [&](auto* type) {
    using Stored = std::remove_pointer_t<decltype(type)>;
    chunks.Run(pool, chunks.All(), Order::kForward, [&](const Chunk& chunk) {
      const SlowPair& pair = pairs[chunk.variable];
      const uint32_t key =
          rounding::Key(*call.scalars.step, pair.position, rounding::kSync);
      const SlowWeights<Stored> weights(
          pair, {call.dtype, call.stochastic_rounding, key});
      if (pair.touched == nullptr) {
        weights.Sync(chunk.begin, chunk.end - chunk.begin, slow_step_size);
      } else {
        weights.SyncMarked(pair.touched, chunk.begin, chunk.end,
                           pair.size / pair.num_rows, slow_step_size);
      }
    });
  });
}

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_SLOW_WEIGHTS_H_
