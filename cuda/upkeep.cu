// The upkeep of averages and sums. A warp looks at up to 32 places of a table,
// one for each lane, and then takes the rows that need work one by one.
#include <algorithm>

#include "cc/rules/idle_rows.h"
#include "cc/rules/rounding.h"
#include "cuda/calls.cuh"
#include "cuda/pack.cuh"
#include "cuda/queue.cuh"

namespace tfo::gpu {
namespace {

using Job = call::Upkeep::Job;
using Scalars = call::Upkeep::Scalars;

// A warp clears this many elements of a sum that has no marks.
constexpr int kPiece = 2048;

struct Entry : KeptTable {
  int first_warp, places_per_warp;
};

TFO_DEVICE const Entry& TableOf(const Table<Entry>& tables, int warp) {
  return tables[tables.Find(warp, [](const Entry& e) { return e.first_warp; })];
}

// A warp's table, and its first place there.
struct Turn {
  Entry table;
  int64_t first;

  TFO_DEVICE explicit Turn(const Table<Entry>& tables)
      : table(TableOf(tables, WarpInGrid())),
        first(int64_t{WarpInGrid() - table.first_warp} *
              table.places_per_warp) {}

  // Negative if this lane has none.
  TFO_DEVICE int64_t OwnRow() const {
    const int64_t place = first + LaneInWarp();
    return LaneInWarp() < table.places_per_warp && place < table.NumPlaces()
               ? table.RowAt(place)
               : -1;
  }
};

// Returns the old stamp. Of the lanes that meet a repeated id, one gets it.
TFO_DEVICE double Restamp(double* stamp, double clock) {
  if (idle_rows::IsCurrent(clock, __ldcg(stamp))) return clock;
  using Bits = unsigned long long;
  const Bits old = atomicExch(reinterpret_cast<Bits*>(stamp),
                              rounding::BitCast<Bits>(clock));
  return rounding::BitCast<double>(old);
}

template <class W>
TFO_KERNEL CatchUp(Table<Entry> tables, Scalars in) {
  using T = Compute<W>;
  if (*in.skip) return;
  const Turn turn(tables);
  const Entry& table = turn.table;
  const int64_t row = turn.OwnRow();
  const double clock = *in.clock;
  const double stamp = row < 0 ? clock : Restamp(table.stamps + row, clock);
  const double own_kept = idle_rows::Kept(clock, stamp);
  ForEachChosen(row >= 0 && !idle_rows::IsCurrent(clock, stamp), [&](int lane) {
    const int64_t offset = __shfl_sync(kWholeWarp, row, lane) * table.row_size;
    const double kept = __shfl_sync(kWholeWarp, own_kept, lane);
    const W* const weight = static_cast<const W*>(table.values) + offset;
    T* const average = static_cast<T*>(table.average) + offset;
    for (int64_t i = LaneInWarp(); i < table.row_size; i += kWarpSize) {
      average[i] =
          idle_rows::CaughtUp(average[i], T(weight[i]), T(kept), T(1 - kept));
    }
  });
}

TFO_KERNEL Mark(Table<Entry> tables, Scalars in) {
  if (*in.skip) return;
  const Turn turn(tables);
  if (const int64_t row = turn.OwnRow(); row >= 0) turn.table.marks[row] = true;
}

template <class T>
TFO_KERNEL Clear(Table<Entry> tables, Scalars in) {
  if (*in.skip) return;
  const Turn turn(tables);
  const Entry& table = turn.table;
  const auto clear_rows = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin * table.row_size + LaneInWarp();
         i < end * table.row_size; i += kWarpSize) {
      static_cast<T*>(table.values)[i] = T(0.0f);
    }
  };
  if (table.marks == nullptr) {
    return clear_rows(turn.first, Least(turn.first + kPiece, table.num_rows));
  }
  const int64_t row = turn.OwnRow();
  const bool marked = row >= 0 && table.marks[row];
  if (marked) table.marks[row] = false;
  ForEachChosen(marked, [&](int lane) {
    clear_rows(turn.first + lane, turn.first + lane + 1);
  });
}

int PlacesPerWarp(Job job, const KeptTable& table) {
  if (job == Job::kClear && table.marks == nullptr) return kPiece;
  if (job == Job::kMark) return kWarpSize;
  // Most ids need work, and few of the rows that are scanned.
  const bool scans = table.all_rows || table.rows.are_marks;
  const int64_t elements = scans ? 16 * kPiece : 2 * kWarpSize;
  return std::clamp<int64_t>(elements / std::max<int64_t>(table.row_size, 1), 1,
                             kWarpSize);
}

}  // namespace

void Enqueue(const call::Upkeep& call, Stream& stream) {
  std::vector<Entry> entries;
  Ranges warps;
  for (const KeptTable& table : call.tables) {
    const int places = PlacesPerWarp(call.job, table);
    entries.push_back(
        {table, warps.Add(CeilDiv(table.NumPlaces(), places)), places});
  }
  Queue queue(stream);
  const Table<Entry> tables = queue.Upload(entries);
  WithType(call.dtype, [&](auto type) {
    using W = decltype(type);
    auto* kernel = Mark;
    if (call.job == Job::kCatchUp) kernel = CatchUp<W>;
    if (call.job == Job::kClear) kernel = Clear<W>;
    queue.Launch(kernel, CeilDiv(warps.total(), kWarps), tables, call.scalars);
  });
  queue.Submit();
}

}  // namespace tfo::gpu
