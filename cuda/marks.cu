// Gradients whose listed rows are marked. They are read where they lie.
#include "cuda/rows.cuh"
#include "cuda/sums.cuh"

namespace tfo::gpu {
namespace {

struct Tally {
  const bool* marks;
  int64_t num_rows;
  int first_block;
  int count;
};

TFO_KERNEL CountMarks(Table<Tally> tallies) {
  Tally& tally = tallies.entries[tallies.Find(
      blockIdx.x, [](const Tally& t) { return t.first_block; })];
  int own = 0;
  Chunk(blockIdx.x - tally.first_block, tally.num_rows)
      .ForEach(false, [&](auto, int64_t i) { own += tally.marks[i] ? 1 : 0; });
  own = WarpSum(own);
  if (LaneInWarp() == 0 && own > 0) atomicAdd(&tally.count, own);
}

void Count(const std::vector<Gradient>& gradients, std::vector<Rows>& rows,
           Queue& queue) {
  std::vector<Tally> entries;
  Ranges blocks;
  for (const Gradient& gradient : gradients) {
    const int64_t marks = NumIndices(gradient);
    Ranges::CheckFits(marks);
    entries.push_back({static_cast<const bool*>(gradient.indices.data), marks,
                       blocks.Add(CeilDiv(marks, Chunk::kSize)), 0});
  }
  const Table<Tally> tallies = queue.Upload(entries);
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i].count = &tallies.entries[i].count;
  queue.Launch(CountMarks, blocks.total(), tallies);
}

}  // namespace

std::vector<Rows> ReadMarks(Mode mode, const std::vector<Gradient>& gradients,
                            bool counted, Queue& queue) {
  const bool lazy = mode == Mode::kLazy;
  std::vector<Rows> rows;
  for (const Gradient& gradient : gradients) {
    rows.push_back({gradient.values, gradient.row_size,
                    lazy ? Listing::kLazyMarks : Listing::kMarks,
                    gradient.indices.data});
  }
  if (lazy && counted) Count(gradients, rows, queue);
  return rows;
}

}  // namespace tfo::gpu
