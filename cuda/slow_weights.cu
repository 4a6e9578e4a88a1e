// Lookahead's passes over the slow weights. Only the device knows whether one
// is due, and mostly none is. So the grids are small, and each block loops.
#include <algorithm>

#include "cc/rules/lookahead.h"
#include "cuda/array.cuh"
#include "cuda/calls.cuh"
#include "cuda/queue.cuh"
#include "cuda/report.cuh"

namespace tfo::gpu {
namespace {

constexpr int kMaxBlocks = 2048;
// A warp syncs this many columns of each marked one of 32 rows.
constexpr int kSegment = 1024;

using Scalars = call::Lookahead::Scalars;

struct Pair : SlowPair {
  int first_unit, first_mark_chunk;
  bool aligned;
};
static_assert(256 * sizeof(Pair) <= kLargeUpload, "One launch carries 256.");

TFO_FORMULA int64_t RowSize(const SlowPair& pair) {
  return pair.num_rows > 0 ? pair.size / pair.num_rows : 0;
}

__device__ int reports_made = 0;

TFO_DEVICE bool IsDue(const Scalars& in) {
  if (*in.skip) return false;
  if (in.step == nullptr) return true;
  constexpr Interval kRange = kSlowStepSizeRange;
  if (*in.step >= 1 && *in.sync_period >= 1 &&
      kRange.Contains(*in.slow_step_size)) {
    return lookahead::IsSyncStep(*in.step, *in.sync_period);
  }
  if (ThreadInGrid() == 0 && MayReport(&reports_made)) {
    printf(
        "tf-fused-optimizers: `step`, `sync_period` or `slow_step_size` is out "
        "of range, so the sync is skipped.\n");
  }
  return false;
}

// Calls body(pair, unit of that pair) for this block's units.
template <class Body>
TFO_DEVICE void ForEachUnit(const Table<Pair>& pairs, int Pair::* first,
                            int total, Body body) {
  for (int64_t unit = blockIdx.x; unit < total; unit += gridDim.x) {
    const Pair pair = pairs[pairs.Find(
        static_cast<int>(unit), [&](const Pair& p) { return p.*first; })];
    body(pair, static_cast<int>(unit) - pair.*first);
  }
}

template <class W>
TFO_KERNEL CopyUnstarted(Table<Pair> pairs, int total, Scalars in) {
  if (!IsDue(in)) return;
  bool waiting = false;
  for (int i = threadIdx.x; i < pairs.size; i += kThreads)
    waiting |= !*pairs[i].started;
  if (!__syncthreads_or(waiting)) return;
  ForEachUnit(pairs, &Pair::first_unit, total, [](const Pair& pair, int unit) {
    if (*pair.started) return;
    Chunk(unit, pair.size).ForEach(false, [&](auto, int64_t i) {
      static_cast<Compute<W>*>(pair.slow)[i] =
          Compute<W>(static_cast<const W*>(pair.fast)[i]);
    });
  });
}

// The sync of one pair. W is how the fast weights are stored, as for Array.
template <class W>
struct Syncing {
  using T = Compute<W>;

  template <int N>
  TFO_DEVICE void operator()(Lanes<N> lanes, int64_t i) const {
    const auto fetched = fast.Fetch(lanes, i);
    const Pack<T, N> old = LoadPack<N>(slow + i);
    const Pack<T, N> weights = fast.Open(lanes, fetched);
    const Pack<T, N> synced = ForLanes<Lanes<N>>([&](int lane) {
      return lookahead::Synced(old.at[lane], weights.at[lane], step_size);
    });
    StorePack(synced, slow + i);
    fast.RoundAndStore(lanes, synced, i, rounding);
  }

  Array<W> fast;
  T* slow;
  T step_size;
  Rounding rounding;
};

template <class W>
TFO_DEVICE void SyncMarked(const Pair& pair, int unit, const Syncing<W>& sync) {
  const int64_t row_size = RowSize(pair);
  const int64_t segments = CeilDiv(row_size, kSegment);
  const int64_t row = unit / segments * kThreads + threadIdx.x;
  const int64_t begin = unit % segments * kSegment;
  const int64_t end = Least(begin + kSegment, row_size);
  ForEachChosen(row < pair.num_rows && pair.touched[row], [&](int lane) {
    const int64_t offset = (row - LaneInWarp() + lane) * row_size;
    for (int64_t column = begin + LaneInWarp(); column < end;
         column += kWarpSize) {
      sync(Lanes<1>(), offset + column);
    }
  });
}

template <class W>
TFO_KERNEL Sync(Table<Pair> pairs, int total, Scalars in, Dtype dtype,
                bool stochastic_rounding) {
  if (!IsDue(in)) return;
  const auto step_size = Compute<W>(*in.slow_step_size);
  ForEachUnit(pairs, &Pair::first_unit, total, [&](const Pair& pair, int unit) {
    const uint32_t key =
        rounding::Key(*in.step, pair.position, rounding::kSync);
    const Syncing<W> sync{{pair.fast, dtype},
                          static_cast<Compute<W>*>(pair.slow),
                          step_size,
                          {stochastic_rounding, key}};
    if (pair.touched != nullptr) return SyncMarked(pair, unit, sync);
    Chunk(unit, pair.size).ForEach(pair.aligned, sync);
  });
}

TFO_FORMULA int64_t NumMarks(const SlowPair& pair) {
  if (pair.touched == nullptr) return 0;
  return pair.mark_all ? pair.num_rows : pair.rows_to_mark.count;
}

// Clears the marks after a sync. Before an update, sets them and `started`.
TFO_KERNEL SetMarks(Table<Pair> pairs, int total, Scalars in, bool mark) {
  if (!IsDue(in)) return;
  ForEachUnit(
      pairs, &Pair::first_mark_chunk, total, [&](const Pair& pair, int unit) {
        if (mark && unit == 0 && threadIdx.x == 0) *pair.started = true;
        Chunk(unit, NumMarks(pair)).ForEach(false, [&](auto, int64_t i) {
          const int64_t row = pair.mark_all ? i : pair.rows_to_mark[i];
          if (row >= 0 && row < pair.num_rows) pair.touched[row] = mark;
        });
      });
}

}  // namespace

void Enqueue(const call::Lookahead& call, Stream& stream) {
  std::vector<Pair> entries;
  Ranges units, mark_chunks;
  for (const SlowPair& pair : call.pairs) {
    const int64_t row_size = RowSize(pair);
    const bool by_rows = call.is_sync && pair.touched != nullptr;
    const int64_t own_units =
        by_rows ? CeilDiv(pair.num_rows, kThreads) * CeilDiv(row_size, kSegment)
                : CeilDiv(pair.size, Chunk::kSize);
    int64_t own_chunks = CeilDiv(NumMarks(pair), Chunk::kSize);
    // A pair with no marks still needs a chunk that sets `started`.
    if (!call.is_sync) own_chunks = std::max<int64_t>(own_chunks, 1);
    entries.push_back({pair, units.Add(own_units), mark_chunks.Add(own_chunks),
                       IsAligned(pair.fast) && IsAligned(pair.slow)});
  }
  Queue queue(stream);
  const Table<Pair> pairs = queue.Upload(entries);
  const int64_t blocks = Least(units.total(), kMaxBlocks);
  if (call.is_sync) {
    WithStored<AnyHalf>(call.dtype, [&](auto stored) {
      queue.Launch(Sync<decltype(stored)>, blocks, pairs, units.total(),
                   call.scalars, call.dtype, call.stochastic_rounding);
    });
  } else {
    WithType(call.dtype, [&](auto type) {
      queue.Launch(CopyUnstarted<decltype(type)>, blocks, pairs, units.total(),
                   call.scalars);
    });
  }
  queue.Launch(SetMarks, Least(mark_chunks.total(), kMaxBlocks), pairs,
               mark_chunks.total(), call.scalars, !call.is_sync);
  queue.Submit();
}

}  // namespace tfo::gpu
