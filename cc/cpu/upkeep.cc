// This work waits for scattered rows, so the oldest instruction set serves.
#define TFO_ISA upkeep
#define EIGEN_NO_IO

#include "cc/cpu/upkeep.h"

#include <algorithm>

#include "cc/cpu/chunks.h"
#include "cc/cpu/loops.h"
#include "cc/cpu/marks.h"
#include "cc/cpu/stretches.h"
#include "cc/rules/idle_rows.h"

namespace tfo::cpu::TFO_ISA {
namespace {

template <class Visit>
void ForEachRow(const KeptTable& table, const Chunk& chunk, Visit visit) {
  if (table.rows.are_marks) {
    return ForEachMark(static_cast<const bool*>(table.rows.data), chunk.begin,
                       chunk.end, visit);
  }
  for (int64_t place = chunk.begin; place < chunk.end; ++place) {
    if (const int64_t row = table.RowAt(place); row >= 0) visit(row);
  }
}

// Returns the old stamp. Of the threads that meet a repeated id, one gets it.
double Restamp(double* stamp, double clock) {
  double old;
  __atomic_load(stamp, &old, __ATOMIC_RELAXED);
  if (!idle_rows::IsCurrent(clock, old)) {
    __atomic_exchange(stamp, &clock, &old, __ATOMIC_RELAXED);
  }
  return old;
}

// A row that this thread is to catch up.
struct Claim {
  int64_t row;
  double kept;
};

template <class W>
TFO_KERNEL void CatchUpRows(const KeptTable table, const Claim* claims,
                            int count) {
  using T = Compute<W>;
  const int64_t size = table.row_size;
  const W* const weights = static_cast<const W*>(table.values);
  T* const averages = static_cast<T*>(table.average);
  for (int k = -kPrefetchRowsAhead; k < count; ++k) {
    if (const int ahead = k + kPrefetchRowsAhead; ahead < count) {
      PrefetchRow(weights + claims[ahead].row * size, size);
      PrefetchRow(averages + claims[ahead].row * size, size);
    }
    if (k < 0) continue;
    const T kept = T(claims[k].kept), taken = T(1 - claims[k].kept);
    const W* const weight = weights + claims[k].row * size;
    T* const average = averages + claims[k].row * size;
    ForEach<T>(size, [=](auto lanes, int64_t i) {
      using V = decltype(lanes);
      Store(idle_rows::CaughtUp(Load<V>(average + i), Load<V>(weight + i),
                                V(kept), V(taken)),
            average + i);
    });
  }
}

// An atomic exchange holds up the loads around it. So a batch of rows passes
// each of these in turn: fetching their stamps, claiming, and catching up.
template <class W>
void CatchUp(const KeptTable table, const Chunk& chunk, double clock) {
  constexpr int kBatch = 256;
  Claim claims[kBatch];
  int count = 0;
  const auto finish_batch = [&] {
    int claimed = 0;
    for (int k = 0; k < count; ++k) {
      const int64_t row = claims[k].row;
      const double stamp = Restamp(table.stamps + row, clock);
      if (idle_rows::IsCurrent(clock, stamp)) continue;
      claims[claimed++] = {row, idle_rows::Kept(clock, stamp)};
    }
    CatchUpRows<W>(table, claims, claimed);
    count = 0;
  };
  ForEachRow(table, chunk, [&](int64_t row) {
    PrefetchRow(table.stamps + row, 1);
    claims[count++].row = row;
    if (count == kBatch) finish_batch();
  });
  finish_batch();
}

void Mark(const KeptTable table, const Chunk& chunk) {
  ForEachRow(table, chunk, [&](int64_t row) {
    __atomic_store_n(table.marks + row, true, __ATOMIC_RELAXED);
  });
}

template <class T>
void Clear(const KeptTable table, const Chunk& chunk) {
  T* const sums = static_cast<T*>(table.values);
  const int64_t size = table.row_size;
  if (table.marks == nullptr) {
    std::fill(sums + chunk.begin * size, sums + chunk.end * size, T(0));
    return;
  }
  TakeMarks<kPrefetchRowsAhead>(
      table.marks, chunk.begin, chunk.end,
      [&](int64_t row) { PrefetchRow(sums + row * size, size); },
      [&](int64_t row) { std::fill_n(sums + row * size, size, T(0)); });
}

// In elements. It decides how many threads are worth waking.
int64_t CostOfPlace(call::Upkeep::Job job, const KeptTable& table) {
  using Job = call::Upkeep::Job;
  if (job == Job::kMark || table.row_size == 0) return 1;
  const bool scans = job == Job::kClear || table.rows.are_marks;
  return scans ? CostOfScanningRow(table.row_size) : table.row_size;
}

}  // namespace
}  // namespace tfo::cpu::TFO_ISA

void tfo::cpu::TfoRunUpkeep(const call::Upkeep& call, ThreadPool& pool) {
  using namespace TFO_ISA;
  Chunks chunks;
  for (const KeptTable& table : call.tables) {
    chunks.Add(table.NumPlaces(), CostOfPlace(call.job, table));
  }
  WithType(call.dtype, [&](auto type) {
    using W = decltype(type);
    chunks.Run(pool, chunks.All(), Order::kForward, [&](const Chunk& chunk) {
      const KeptTable& table = call.tables[chunk.variable];
      switch (call.job) {
        case call::Upkeep::Job::kCatchUp:
          return CatchUp<W>(table, chunk, *call.scalars.clock);
        case call::Upkeep::Job::kMark:
          return Mark(table, chunk);
        case call::Upkeep::Job::kClear:
          return Clear<W>(table, chunk);
      }
    });
  });
}
