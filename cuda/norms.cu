// The squared norms of many gradients.
#include "cuda/calls.cuh"
#include "cuda/rows.cuh"
#include "cuda/sums.cuh"

namespace tfo::gpu {
namespace {

// One stream alone keeps the memory busy only with several loads in flight.
constexpr int kChunksPerBlock = 4;

struct Operand {
  Rows rows;
  int64_t size;  // With repeats, the most that the distinct rows can have.
  int first_block, num_blocks;
  bool aligned;
};

TFO_DEVICE int OperandOf(const Table<Operand>& operands, int block) {
  return operands.Find(block, [](const Operand& o) { return o.first_block; });
}

// Of dense or marked gradients.
template <class G>
TFO_KERNEL SumSquares(Table<Operand> operands, double* block_sums) {
  const Operand& operand = operands[OperandOf(operands, blockIdx.x)];
  const Rows rows = operand.rows;
  const G* values = static_cast<const G*>(rows.values);
  const int64_t covered = operand.size;
  const int first_chunk = (blockIdx.x - operand.first_block) * kChunksPerBlock;
  double sum = 0;
  if (operand.aligned && rows.dense() &&
      int64_t{first_chunk + kChunksPerBlock} * Chunk::kSize <= covered) {
    Chunk(first_chunk, covered).ForEach(true, [&](auto lanes, int64_t i) {
      constexpr int kLanes = decltype(lanes)::kCount;
      Pack<G, kLanes> packs[kChunksPerBlock];
#pragma unroll
      for (int k = 0; k < kChunksPerBlock; ++k)
        packs[k] = LoadPack<kLanes>(values + i + k * Chunk::kSize);
#pragma unroll
      for (int k = 0; k < kChunksPerBlock; ++k) sum += SumOfSquares(packs[k]);
    });
  } else {
    for (int k = 0; k < kChunksPerBlock; ++k) {
      Chunk(first_chunk + k, covered)
          .ForEach(operand.aligned, [&](auto lanes, int64_t i) {
            if (!rows.Locate(i, rows.row_size).listed()) return;
            sum += SumOfSquares(LoadPack<decltype(lanes)::kCount>(values + i));
          });
    }
  }
  sum = BlockSum(sum);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

// Of gradients with repeats, a chunk to a block. No row's sum is stored.
template <class G>
TFO_KERNEL SumSquaresOfSums(Table<Operand> operands, Table<Repeats> table,
                            double* block_sums) {
  const int own = OperandOf(operands, blockIdx.x);
  const Operand& operand = operands[own];
  const int64_t size = operand.rows.row_size;
  double sum = 0;
  Chunk(blockIdx.x - operand.first_block,
        operand.rows.Covered(operand.size, size))
      .ForEach(operand.aligned, [&](auto lanes, int64_t i) {
        ColumnSum<G, decltype(lanes)::kCount> columns(table[own], i % size);
        columns.AddRow(i / size);
        sum += SumOfSquares(columns.total);
      });
  sum = BlockSum(sum);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

// A block for each gradient.
TFO_KERNEL SumBlocks(Table<Operand> operands, const double* block_sums,
                     double* norms) {
  const Operand& operand = operands[blockIdx.x];
  const double sum =
      BlockSum(block_sums + operand.first_block, operand.num_blocks);
  if (threadIdx.x == 0) norms[blockIdx.x] = sum;
}

}  // namespace

void Enqueue(const call::SquaredNorms& call, Stream& stream) {
  const Mode mode = call.sparse ? Mode::kLazy : Mode::kDense;
  Queue queue(stream);
  const GradientRows gradients = ReadRows(
      call.dtype, mode, call.gradients, Summing::kInVisit, call.orders, queue);
  const bool has_repeats = gradients.repeats.size > 0;
  const int per_block = (has_repeats ? 1 : kChunksPerBlock) * Chunk::kSize;
  std::vector<Operand> entries;
  Ranges blocks;
  for (size_t i = 0; i < gradients.rows.size(); ++i) {
    const Rows& rows = gradients.rows[i];
    const int64_t most_rows = call.sparse ? MostRows(call.gradients[i]) : 1;
    const int64_t size = most_rows * rows.row_size;
    const int first = blocks.Add(CeilDiv(size, per_block));
    entries.push_back({rows, size, first, blocks.total() - first,
                       IsAligned(rows, call.dtype)});
  }
  const Table<Operand> operands = queue.Upload(entries);
  double* block_sums = queue.Allocate<double>(blocks.total());
  if (has_repeats) {
    WithStored<AnyFloat>(call.dtype, [&](auto stored) {
      queue.Launch(SumSquaresOfSums<decltype(stored)>, blocks.total(), operands,
                   gradients.repeats, block_sums);
    });
  } else {
    WithType(call.dtype, [&](auto type) {
      queue.Launch(SumSquares<decltype(type)>, blocks.total(), operands,
                   block_sums);
    });
  }
  queue.Launch(SumBlocks, entries.size(), operands, block_sums, call.norms);
  queue.Submit();
}

}  // namespace tfo::gpu
