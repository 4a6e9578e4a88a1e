// Runs a factored rule in three passes: averages, the update's RMS, and the
// update itself.
#ifndef TFO_CUDA_FACTORED_CUH_
#define TFO_CUDA_FACTORED_CUH_

#include "cuda/element.cuh"
#include "cuda/factored_moments.cuh"
#include "cuda/prepare.cuh"

namespace tfo::gpu {

// The lines that a thread loads before it uses any, if each has at least
// `bytes` for an element. Two blocks then have 32 KB in flight.
TFO_FORMULA constexpr int LinesInFlight(int64_t bytes) {
  return static_cast<int>(CeilDiv(32 << 10, 2 * kThreads * kWide * bytes));
}

// W, G and S are as for Streams.
template <class Rule, class W, class G, class S, class L>
class TilePass {
 public:
  using T = Compute<W>;
  static constexpr int N = kWide;

  TFO_DEVICE TilePass(const FactoredJob<Rule, T>& job, int variable, int block,
                      T scale)
      : job_(job),
        variable_(variable),
        t_(job.tilings[variable]),
        streams_(job, variable, scale),
        tile_(t_, streams_.rows, block - job.tensors[variable].first_block) {}

  // Leaves the gradient's partial sums, and returns the weights' squares.
  TFO_DEVICE double AddSquares() const {
    if (!tile_.exists) return 0;
    const bool with_weights = job_.options.multiply_by_parameter_scale;
    T* const row_sums = Piece(t_.row_sums, tile_.strip) + tile_.first_line;
    Pack<T, N> column_sums{};
    double weight_squares = 0;
    const auto streams = streams_.WithoutOptionalSlots();
    // A line that is not listed has its weights alone.
    tile_.template ForEachLine<LinesInFlight(kWeightBytes)>(
        t_, streams_.rows,
        [&](int, Site site) {
          return streams.Fetch(tile_.lanes, site,
                               with_weights && !streams.rows.Skips(site));
        },
        [&](int line, bool in_tile, const Fetched& fetched) {
          Packs packs = streams.Open(tile_.lanes, fetched);
          T sum = 0;
          streams.ForEachLane(tile_.lanes, packs, {}, [&](const auto& element) {
            const T g = element.Gradient();
            column_sums.at[element.lane] += g * g;
            sum += g * g;
          });
          weight_squares += SumOfSquares(packs.weights);
          sum = WarpSum(sum, 1, tile_.across);
          if (tile_.leads_line() && in_tile) row_sums[line] = sum;
        });
    T* const piece =
        Piece(t_.column_sums, tile_.band) + tile_.matrix * t_.width;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      const T sum = WarpSum(column_sums.at[lane], tile_.across);
      if (tile_.inside && tile_.leads_column() && lane < tile_.lanes.used)
        piece[tile_.column + lane * tile_.lanes.stride] = sum;
    }
    return weight_squares;
  }

  TFO_DEVICE double UpdateSquares() const {
    double squares = 0;
    ForEachUpdate<LinesInFlight(kGradientBytes)>(
        streams_.WithoutOptionalSlots(), Reading::kGradient,
        [&](Packs&, Site, const Pack<T, N>& updates) {
          squares += SumOfSquares(updates);
        });
    return squares;
  }

  TFO_DEVICE void ApplyWithMomentum() const {
    Move<LinesInFlight(kWeightBytes + sizeof(T))>(streams_);
  }

  TFO_DEVICE void ApplyWithoutMomentum() const {
    // Sums have type T, so other gradients mostly list every line.
    constexpr int kSureBytes =
        kWeightBytes + (std::is_same_v<G, T> ? 0 : kGradientBytes);
    Move<LinesInFlight(kSureBytes)>(streams_.WithoutOptionalSlots());
  }

 private:
  using Packs = typename Streams<Rule, W, G, S>::template Packs<N>;
  using Fetched = typename Streams<Rule, W, G, S>::template Fetched<L>;
  static constexpr int kWeightBytes = Array<W>::kLeastBytes;
  static constexpr int kGradientBytes = Array<G>::kLeastBytes;

  enum class Reading { kGradient, kListedLines, kAllLines };

  struct Line {
    Fetched fetched;
    Site site;
    T factor;
    bool loaded;
  };

  TFO_DEVICE T* Piece(const PartialSums& sums, int64_t part) const {
    return job_.partial_sums + sums.first + part * sums.outputs;
  }

  template <int kInFlight>
  TFO_DEVICE void Move(const Streams<Rule, W, G, S>& streams) const {
    const auto c = job_.template Coefficients<T>(variable_);
    // Momentum and weight decay move even the rows that have no gradient.
    const bool drifts = streams.Has(Rule::kM) || streams.decays();
    const bool lazy = streams.rows.listing == Listing::kLazyMarks;
    ForEachUpdate<kInFlight>(
        streams, drifts && !lazy ? Reading::kAllLines : Reading::kListedLines,
        [&](Packs& packs, Site site, const Pack<T, N>& updates) {
          streams.Visit(tile_.lanes, packs, site, [&](const auto& element) {
            Rule::Move(c, updates.at[element.lane], element);
          });
        });
  }

  // Calls body(packs, site, unscaled updates).
  template <int kInFlight, class Body>
  TFO_DEVICE void ForEachUpdate(const Streams<Rule, W, G, S>& streams,
                                Reading reading, Body body) const {
    if (!tile_.inside) return;
    const auto c = job_.template Coefficients<T>(variable_);
    const T* row_factors = job_.RowFactors(t_) + tile_.first_line;
    const T* columns = job_.Averages(variable_, Rule::kColumn) +
                       t_.StoredMatrix(streams_.rows, tile_.matrix) * t_.width;
    Pack<T, N> column_factors = LoadPack(tile_.lanes, columns + tile_.column);
#pragma unroll
    for (int lane = 0; lane < N; ++lane)
      column_factors.at[lane] = Rule::ColumnFactor(c, column_factors.at[lane]);

    tile_.template ForEachLine<kInFlight>(
        t_, streams_.rows,
        [&](int line, Site site) {
          if (!site.listed() && reading != Reading::kAllLines) return Line{};
          return Line{
              streams.Fetch(tile_.lanes, site, reading != Reading::kGradient),
              site, site.listed() ? __ldg(row_factors + line) : T(0), true};
        },
        [&](int, bool, Line& line) {
          if (!line.loaded) return;
          Pack<T, N> updates;
          Packs packs = streams.Open(tile_.lanes, line.fetched);
          streams.ForEachLane(
              tile_.lanes, packs, line.site, [&](const auto& element) {
                updates.at[element.lane] =
                    Rule::FactoredUpdate(element.Gradient(), line.factor,
                                         column_factors.at[element.lane]);
              });
          body(packs, line.site, updates);
        });
  }

  const FactoredJob<Rule, T>& job_;
  const int variable_;
  const Tiling& t_;
  const Streams<Rule, W, G, S> streams_;
  const Tile<L> tile_;
};

// Calls body(pass) for this warp's tile in `block`.
template <class W, class G, class S, class Rule, class T, class Body>
TFO_DEVICE void WithTile(const FactoredJob<Rule, T>& job, int variable,
                         int block, bool scaled, Body body) {
  const T scale = scaled ? T(job.Scale(variable)) : 0;
  if (job.tensors[variable].aligned) {
    body(TilePass<Rule, W, G, S, Lanes<kWide>>(job, variable, block, scale));
  } else {
    body(TilePass<Rule, W, G, S, SpreadLanes>(job, variable, block, scale));
  }
}

template <class Rule, class W, class G>
TFO_KERNEL AddSquares(FactoredJob<Rule, Compute<W>> job) {
  if (job.skip()) return;
  double squares = 0;
  WithTile<W, G, Compute<W>>(
      job, job.VariableOf(blockIdx.x), blockIdx.x, false,
      [&](const auto& pass) { squares = pass.AddSquares(); });
  squares = BlockSum(squares);
  if (threadIdx.x == 0) job.weight_squares[blockIdx.x] = squares;
}

template <class Rule, class G>
TFO_KERNEL MeasureTiles(FactoredJob<Rule, Compute<G>> job) {
  if (job.skip()) return;
  // Backwards, to start on what is still in the cache.
  const int block = gridDim.x - 1 - blockIdx.x;
  const int variable = job.VariableOf(block);
  double squares = 0;
  WithTile<G, G, Compute<G>>(
      job, variable, block, false,
      [&](const auto& pass) { squares = pass.UpdateSquares(); });
  squares = BlockSum(squares);
  if (threadIdx.x == 0) job.update_squares[block] = squares;
  FindScaleIfLast(job, variable);
}

template <class Rule, class W, class G>
TFO_KERNEL ApplyTiles(FactoredJob<Rule, Compute<W>> job) {
  if (job.skip()) return;
  WithTile<W, G, Compute<W>>(
      job, job.VariableOf(blockIdx.x), blockIdx.x, true,
      [](const auto& pass) { pass.ApplyWithoutMomentum(); });
}

template <class Rule, class A>
TFO_KERNEL ApplyTilesWithMomentum(FactoredJob<Rule, Compute<A>> job) {
  if (job.skip()) return;
  WithTile<A, A, A>(job, job.VariableOf(blockIdx.x), blockIdx.x, true,
                    [](const auto& pass) { pass.ApplyWithMomentum(); });
}

// The tiles hold many lines in registers, so they know the widths of W and G.
template <class Rule, class W, class G>
void RunTiles(const call::Apply& call, const GradientRows& gradients,
              Queue& queue) {
  using T = Compute<W>;
  std::vector<Tensor> tensors = DescribeTensors(call, gradients);
  TilePlan plan;
  bool has_momentum = false;
  for (size_t i = 0; i < tensors.size(); ++i) {
    plan.Add(call.variables[i], call.mode, tensors[i]);
    has_momentum |= tensors[i].slots[Rule::kM] != nullptr;
  }
  const int blocks = plan.blocks.total(), bands = plan.bands.total();
  const FactoredJob<Rule, T> job{
      MakeJob<Rule>(call, gradients, tensors, blocks, queue),
      queue.Upload(plan.tilings), queue.Allocate<T>(plan.num_partial_sums),
      queue.Allocate<double>(bands)};
  queue.Launch(AddSquares<Rule, W, G>, blocks, job);
  queue.Launch(AdvanceAverages<Rule, T>, plan.sum_blocks.total(), job);
  queue.Launch(SumBands<Rule, T>, CeilDiv(bands, kWarps), job, bands);
  queue.Launch(FindRowFactors<Rule, T>, CeilDiv(bands, kWarps), job, bands);
  queue.Launch(MeasureTiles<Rule, G>, blocks, job);
  if (has_momentum) {
    WithStored(job.formats, [&](auto stored) {
      using A = decltype(stored);
      if constexpr (std::is_same_v<Compute<A>, T>)
        queue.Launch(ApplyTilesWithMomentum<Rule, A>, blocks, job);
    });
  } else {
    queue.Launch(ApplyTiles<Rule, W, G>, blocks, job);
  }
  Submit<Rule>(job, call, queue);
}

template <class Rule>
void RunFactored(const call::Apply& call, Queue& queue) {
  const GradientRows gradients = ReadRows<Rule>(call, queue);
  WithStored<AnyHalf>(call.dtype, [&](auto stored) {
    using W = decltype(stored);
    if (gradients.dtype == call.dtype) {
      RunTiles<Rule, W, W>(call, gradients, queue);
    } else {
      RunTiles<Rule, W, Compute<W>>(call, gradients, queue);
    }
  });
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_FACTORED_CUH_
