// Runs a rule with its row stage. `A` is how all arrays are stored.
//
// A team of up to a block's threads takes a row. If each has one pack of it,
// they sum, measure and update it in one visit. They read a wider row twice.
#ifndef TFO_CUDA_ROWWISE_CUH_
#define TFO_CUDA_ROWWISE_CUH_

#include "cuda/prepare.cuh"
#include "cuda/stages.cuh"

namespace tfo::gpu {

// How the blocks share a variable's rows.
struct Teams {
  static constexpr int kMaxTurns = 4;

  TFO_FORMULA explicit Teams(const Tensor& tensor) {
    const int64_t packs = tensor.rows.row_size / (tensor.aligned ? kWide : 1);
    while (size < packs && count > 1) {
      size *= 2;
      count /= 2;
    }
    // Rows that keep a block busy for long are better spread over more blocks.
    turns = packs > size ? 1 : kMaxTurns;
  }

  TFO_FORMULA int rows_per_block() const { return count * turns; }

  int size = 1, count = kThreads;  // Threads in a team, and teams in a block.
  int turns;                       // The rows that a team takes.
};

// One thread's part in the rows of one block.
template <class Rule, class A>
class RowPass {
 public:
  using T = Compute<A>;

  // `repeats` is null unless the pass has to sum the gradient.
  TFO_DEVICE RowPass(const Job<Rule>& job, int variable, int block, T scale,
                     const Repeats* repeats)
      : tensor_(job.tensors[variable]),
        repeats_(repeats),
        streams_(job, variable, scale),
        c_(job.template Coefficients<T>(variable)),
        teams_(tensor_),
        first_(int64_t{block - tensor_.first_block} * teams_.rows_per_block()) {
  }

  // Calls stage(streams, lanes, packs, site) for each pack, and before that the
  // row stage if kAdvance. The whole block calls it.
  template <bool kAdvance, class Stage>
  TFO_DEVICE void Run(Stage& stage) const {
    const Rows& rows = streams_.rows;
    const int64_t end = Least(first_ + teams_.rows_per_block(),
                              rows.Covered(tensor_.size / rows.row_size, 1));
    WithLanes(tensor_.aligned, [&](auto lanes) {
#pragma unroll 1
      for (int64_t top = first_; top < end; top += teams_.count) {
        const int64_t own = top + threadIdx.x / teams_.size;
        const Site row = own < end ? rows.Locate(own, 1) : Site{};
        VisitRow<kAdvance>(lanes, row, own < end && !rows.Skips(row), stage);
      }
    });
  }

 private:
  using RowStreams = Streams<Rule, A, A, A, true>;

  // A team with no row to visit still joins the block's sums.
  template <bool kAdvance, class L, class Stage>
  TFO_DEVICE void VisitRow(L lanes, Site row, bool visited,
                           Stage& stage) const {
    const int64_t width = streams_.rows.row_size;
    const int member = threadIdx.x & (teams_.size - 1);
    const int pitch = teams_.size * L::kCount;
    typename RowStreams::Row state{streams_, {}};
    if (visited) state.Load(row.stored);

    // The team measures the row from right to left, and updates it from left to
    // right. So one load of the leftmost packs serves both. `position` is the
    // team's first column, and is negated on the way to the left.
    T squares = 0;
    int64_t position = kAdvance ? -RoundDown(width - 1, pitch) : 0;
#pragma unroll 1
    for (; position < width; position += pitch) {
      const int64_t column =
          (position < 0 ? -position : position) + member * L::kCount;
      const bool inside = visited && column < width;
      const Site site{row.stored * width + column,
                      row.listed() ? row.gradient * width + column : kUnlisted};
      typename RowStreams::template Packs<L::kCount> packs{};
      if (inside) {
        packs = repeats_ == nullptr
                    ? streams_.Load(lanes, site)
                    : streams_.LoadAndSum(lanes, site.stored, *repeats_,
                                          row.gradient, column);
      }
      if (kAdvance && position <= 0 && inside) {
        streams_.ForEachLane(lanes, packs, site, [&](const auto& element) {
          const T term = Rule::RowTerm(c_, element);
          squares += term * term;
        });
      }
      if (kAdvance && position == 0) {
        Rule::AdvanceRow(c_, TeamSum(squares, teams_.size) / T(width), state);
        if (visited && member == 0) state.Store(row.stored);
      }
      if (position >= 0 && inside) {
        state.SpreadOver(packs);
        stage(streams_, lanes, packs, site);
      }
    }
  }

  const Tensor& tensor_;
  const Repeats* const repeats_;
  const RowStreams streams_;
  const typename Rule::template Coefficients<T> c_;
  const Teams teams_;
  const int64_t first_;
};

template <class Rule, class A>
TFO_KERNEL MeasureRows(Job<Rule> job) {
  if (job.skip()) return;
  const int variable = job.VariableOf(blockIdx.x);
  Measuring<Rule, Compute<A>> measure(job, variable);
  RowPass<Rule, A>(job, variable, blockIdx.x, 0, nullptr)
      .template Run<true>(measure);
  measure.Finish(job, variable);
}

// `table` is empty unless the gradients have repeats to sum.
template <class Rule, class A>
TFO_KERNEL ApplyRows(Job<Rule> job, Table<Repeats> table) {
  if (job.skip()) return;
  constexpr bool kOnlyPass = !Rule::kUsesNorms;
  const int block = BlockToApply<Rule>(), variable = job.VariableOf(block);
  const Applying<Rule, Compute<A>> apply(job, variable);
  RowPass<Rule, A>(job, variable, block, job.Scale(variable),
                   kOnlyPass && table.size > 0 ? &table[variable] : nullptr)
      .template Run<kOnlyPass>(apply);
}

template <class Rule>
void RunRowwise(const call::Apply& call, Queue& queue) {
  const GradientRows gradients = ReadRows<Rule>(call, queue);
  std::vector<Tensor> tensors = DescribeTensors(call, gradients);
  Ranges ranges;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Variable& variable = call.variables[i];
    Tensor& tensor = tensors[i];
    int64_t rows = 0;
    if (variable.size > 0) {
      tensor.rows.row_size = variable.size / variable.num_rows;
      tensor.aligned &= tensor.rows.row_size % kWide == 0;
      rows = MostElements(variable, call.mode) / tensor.rows.row_size;
    }
    tensor.TakeBlocks(ranges, CeilDiv(rows, Teams(tensor).rows_per_block()));
  }
  const int blocks = ranges.total();
  const auto job = MakeJob<Rule>(call, gradients, tensors, blocks, queue);
  WithStored(job.formats, [&](auto stored) {
    using A = decltype(stored);
    if constexpr (Rule::kUsesNorms)
      queue.Launch(MeasureRows<Rule, A>, blocks, job);
    queue.Launch(ApplyRows<Rule, A>, blocks, job, gradients.repeats);
  });
  Submit(job, call, queue);
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_ROWWISE_CUH_
