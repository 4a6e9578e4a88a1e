// Neighbouring threads take a row's columns, so a narrow row shares its warp,
// and a wide one spans blocks.
#include "cuda/rows.cuh"

namespace tfo::gpu {
namespace {

// A block sums both levels of windows, for this many packs of the larger ones.
constexpr int kPacksPerBlock = kThreads / kWindow;

template <class G>
TFO_KERNEL SumWindows(Table<Repeats> table) {
  const Repeats& r = table[table.Find(
      blockIdx.x, [](const Repeats& r) { return r.first_window_block; })];
  const int64_t pack =
      (int64_t{blockIdx.x} - r.first_window_block) * kPacksPerBlock +
      threadIdx.x % kPacksPerBlock;
  const int64_t large = pack * r.lanes / r.row_size;
  const int64_t column = pack * r.lanes - large * r.row_size;
  // The places after these have been dropped.
  const int kept = *r.count > 0 ? r.places[*r.count - 1].end : 0;
  const auto sum = [&](int level, int64_t window, int64_t places) {
    const int64_t end = (window + 1) * places;
    if (end > kept || r.keys[end - places] != r.keys[end - 1]) return;
    WithLanes(r.lanes == kWide, [&](auto lanes) {
      ColumnSum<G, decltype(lanes)::kCount> columns(r, column);
      const int items = 1 << r.WindowBits(level - 1);
      const int first = static_cast<int>(window) * items;
      columns.Add(level - 1, {first, first + items}, {});
      columns.Store(level, window);
    });
  };
  const int64_t small = int64_t{1} << r.small_window_bits;
  sum(1, large * kWindow + threadIdx.x / kPacksPerBlock, small);
  __syncthreads();
  if (threadIdx.x < kPacksPerBlock) sum(2, large, small * kWindow);
}

template <class G>
TFO_KERNEL SumRows(Table<Repeats> table) {
  const Repeats& r = table[table.Find(
      blockIdx.x, [](const Repeats& r) { return r.first_row_block; })];
  const int64_t pack =
      (int64_t{blockIdx.x} - r.first_row_block) * kThreads + threadIdx.x;
  const int64_t rank = pack * r.lanes / r.row_size;
  if (rank >= *r.count) return;
  WithLanes(r.lanes == kWide, [&](auto lanes) {
    ColumnSum<G, decltype(lanes)::kCount> columns(
        r, pack * r.lanes - rank * r.row_size);
    columns.AddRow(rank);
    columns.Store(0, rank);
  });
}

// Bags are far fewer than their ids, so their windows may have to be longer for
// the sums to take no more than the bags do, and a few numbers for each id.
int16_t SmallWindowBits(const Gradient& gradient) {
  constexpr int64_t kNumbersPerId = 4;
  const int64_t ids = NumIndices(gradient);
  int16_t bits = kWindowBits;
  if (gradient.bags == nullptr || ids == 0) return bits;
  const int64_t windows =
      gradient.num_bags + kNumbersPerId * ids / gradient.row_size;
  while (ids >> bits > windows) ++bits;
  return bits;
}

template <class G>
GradientRows ReadSparse(Dtype dtype, Mode mode,
                        const std::vector<Gradient>& gradients, Summing summing,
                        const std::vector<int64_t*>& orders, Queue& queue) {
  const bool lazy = mode == Mode::kLazy, ahead = summing == Summing::kAhead;
  const std::vector<SortedIndices> sorted =
      Sort(gradients, ComputeDtype(dtype), !lazy, orders, queue);

  std::vector<Repeats> entries;
  Ranges row_blocks, window_blocks;
  int64_t num_sums = 0;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Gradient& gradient = gradients[i];
    const int64_t size = gradient.row_size;
    Repeats r{};
    r.values = gradient.values;
    r.dtype = dtype;
    r.row_size = size;
    r.terms = sorted[i].terms;
    r.factors = sorted[i].factors;
    r.keys = sorted[i].keys;
    r.count = sorted[i].count;
    r.places = sorted[i].places;
    r.lanes = IsAligned(r.values, dtype) && size % kWide == 0 ? kWide : 1;
    r.small_window_bits = SmallWindowBits(gradient);

    const int64_t windows = NumIndices(gradient) >> r.small_window_bits;
    const int64_t items[kLevels] = {ahead ? MostRows(gradient) : 0, windows,
                                    windows / kWindow};
    const int64_t packs = size / r.lanes;
    r.first_row_block = row_blocks.Add(CeilDiv(items[0] * packs, kThreads));
    r.first_window_block = window_blocks.Add(
        CeilDiv(CeilDiv(windows, kWindow) * packs, kPacksPerBlock));
    for (int level = 0; level < kLevels; ++level) {
      r.first_sum[level] = num_sums;
      num_sums += CeilDiv(items[level] * size, kWide) * kWide;
    }
    entries.push_back(r);
  }

  GradientRows result{ahead ? ComputeDtype(dtype) : dtype};
  Compute<G>* sums = queue.Allocate<Compute<G>>(num_sums);
  for (size_t i = 0; i < gradients.size(); ++i) {
    entries[i].sums = sums;
    const void* values =
        ahead ? sums + entries[i].first_sum[0] : gradients[i].values;
    const int64_t size = gradients[i].row_size;
    result.rows.push_back(
        lazy ? Rows{values, size, Listing::kIds, sorted[i].ids, sorted[i].count}
             : Rows{values, size, Listing::kRanks, sorted[i].ranks});
  }
  const Table<Repeats> table = queue.Upload(entries);
  queue.Launch(SumWindows<G>, window_blocks.total(), table);
  queue.Launch(SumRows<G>, row_blocks.total(), table);
  if (!ahead) result.repeats = table;
  return result;
}

}  // namespace

GradientRows ReadRows(Dtype dtype, Mode mode,
                      const std::vector<Gradient>& gradients, Summing summing,
                      const std::vector<int64_t*>& orders, Queue& queue) {
  GradientRows result{dtype};
  if (mode == Mode::kDense) {
    for (const Gradient& gradient : gradients)
      result.rows.push_back({gradient.values, gradient.row_size});
  } else if (!gradients.empty() && gradients[0].indices.are_marks) {
    result.rows = ReadMarks(mode, gradients, summing == Summing::kAhead, queue);
  } else {
    WithStored<AnyFloat>(dtype, [&](auto stored) {
      result = ReadSparse<decltype(stored)>(dtype, mode, gradients, summing,
                                            orders, queue);
    });
  }
  return result;
}

}  // namespace tfo::gpu
