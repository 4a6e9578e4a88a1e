// Runs a factored rule in three passes: averages, the update's RMS, and the
// update itself.
#ifndef TFO_CC_CPU_FACTORED_H_
#define TFO_CC_CPU_FACTORED_H_

#include <vector>

#include "cc/cpu/factored_moments.h"
#include "cc/cpu/small_matrices.h"
#include "cc/cpu/waves.h"

namespace tfo::cpu::TFO_ISA {

template <class Rule, class Stored>
class FactoredUpdate {
 public:
  FactoredUpdate(const call::Apply& call, const std::vector<Rows>& rows)
      : call_(call),
        rows_(rows),
        all_rows_(call.mode == Mode::kSparse),
        options_(OptionsOf<Rule>(call)),
        coefficients_(call),
        scales_(rows.size()) {
    moments_.reserve(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) Plan(i);
  }

  void Run(ThreadPool& pool) {
    Waves(sizes_, pool).Run([&](ThreadPool& threads, Wave wave) {
      RunWave(threads, wave);
    });
  }

 private:
  using T = Compute<Stored>;
  using Moments = FactoredMoments<Rule, T>;
  using Self = FactoredUpdate;
  using Stage = void (Self::*)(Chunk&);

  int64_t Covered(int i) const {
    return all_rows_ ? call_.variables[i].size : rows_[i].elements();
  }

  void Plan(int i) {
    const Variable& variable = call_.variables[i];
    const Moments& moments = moments_.emplace_back(
        coefficients_.rounded(i), variable, rows_[i], all_rows_);
    const Tiling& tiling = moments.tiling;
    tiles_.Add(tiling.num_tiles(), tiling.tile_size());
    bands_.Add(moments.num_unfinished_bands(),
               tiling.band_height * (tiling.strips + 1));
    blocks_.Add(moments.num_unfinished_blocks(),
                Moments::kColumnsPerBlock * (tiling.bands + 1));
    weights_.Add(options_.multiply_by_parameter_scale ? Covered(i) : 0);

    const bool has_unlisted = all_rows_ && variable.size > 0;
    unlisted_averages_.Add(has_unlisted ? variable.size / rows_[i].row_size : 0,
                           has_unlisted ? tiling.lines_per_row : 1);
    const bool drifts = variable.slots[Rule::kM] != nullptr ||
                        call_.scalars.weight_decay[i] != 0;
    unlisted_weights_.Add(has_unlisted && drifts ? variable.size : 0);
    // An unlisted element takes one pass in order, which mostly only reads.
    const int64_t listed = rows_[i].elements();
    sizes_.push_back(listed + (Covered(i) - listed) / (drifts ? 2 : 16));
  }

  void RunWave(ThreadPool& pool, Wave wave) {
    const auto run = [&](Chunks& chunks, Order order, Stage stage) {
      chunks.Run(pool, wave, order,
                 [&](Chunk& chunk) { (this->*stage)(chunk); });
    };
    // Takes a stage for each Layout.
    const auto run_tiles = [&](Order order, std::array<Stage, 3> stages) {
      tiles_.Run(pool, wave, order, [&](Chunk& chunk) {
        const Layout layout = moments_[chunk.variable].tiling.layout;
        if (const Stage stage = stages[static_cast<int>(layout)]) {
          (this->*stage)(chunk);
        }
      });
    };
    run(weights_, Order::kForward, &Self::MeasureWeights);
    // First, as it brings the listed rows' averages into cache too.
    run(unlisted_averages_, Order::kForward, &Self::AdvanceUnlisted);
    WithGradientType([&](auto g) {
      using G = decltype(g);
      run_tiles(Order::kForward,
                {&Self::AddSquares<G>, &Self::AddShortSquares<G>,
                 &Self::AddAndMeasureBatches<G>});
    });
    run(bands_, Order::kForward, &Self::FinishBands);
    run(blocks_, Order::kForward, &Self::FinishColumnBlocks);
    for (int i = wave.first; i < wave.last; ++i) {
      moments_[i].FinishMeans(unlisted_averages_.Total(i));
    }
    WithGradientType([&](auto g) {
      using G = decltype(g);
      run_tiles(Order::kBackward,
                {&Self::MeasureUpdate<G>, &Self::MeasureShort<G>, nullptr});
    });
    for (int i = wave.first; i < wave.last; ++i) {
      const Totals<double> totals{weights_.Total(i), tiles_.Total(i),
                                  static_cast<double>(Covered(i))};
      scales_[i] = Rule::Scale(coefficients_.exact(i), options_, totals, false);
    }
    run_tiles(Order::kForward,
              {&Self::Apply, &Self::ApplyShort, &Self::ApplyBatches});
    run(unlisted_weights_, Order::kBackward, &Self::MoveUnlisted);
  }

  // For the passes that only read the gradient. They do so little else that a
  // branch on its dtype would slow them by half.
  template <class Body>
  void WithGradientType(Body body) const {
    if constexpr (std::is_same_v<Stored, Mixed>) {
      if (DtypeOfRows(call_) == Dtype::kBfloat16)
        return body(Eigen::bfloat16());
      if (DtypeOfRows(call_) == Dtype::kFloat16) return body(Eigen::half());
    }
    body(T());
  }

  template <class G = Stored>
  Streams<Rule, Stored, false, G> StreamsOf(const Chunk& chunk) const {
    return {call_, chunk.variable, rows_[chunk.variable],
            scales_[chunk.variable]};
  }

  TFO_KERNEL void MeasureWeights(Chunk& chunk) {
    const auto streams = StreamsOf(chunk);
    if (all_rows_) {
      chunk.sums[0] =
          streams.SumOfSquaredWeights(chunk.begin, chunk.end - chunk.begin);
      return;
    }
    StretchCursor cursor(rows_[chunk.variable], false, chunk.begin, chunk.end);
    double total = 0;
    for (Stretch stretch; cursor.Next(&stretch);) {
      streams.PrefetchState(stretch);
      total += streams.SumOfSquaredWeights(stretch.offset, stretch.size);
    }
    chunk.sums[0] = total;
  }

  template <class G>
  TFO_KERNEL void AddSquares(Chunk& chunk) {
    Moments& moments = moments_[chunk.variable];
    auto streams = StreamsOf<G>(chunk);
    Tile tile;
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      moments.tiling.Locate(i, &tile);
      moments.AddSquares(tile, streams);
    }
  }

  TFO_KERNEL void FinishBands(Chunk& chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      moments_[chunk.variable].FinishBand(i);
    }
  }

  TFO_KERNEL void FinishColumnBlocks(Chunk& chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      moments_[chunk.variable].FinishColumnBlock(i);
    }
  }

  TFO_KERNEL void AdvanceUnlisted(Chunk& chunk) {
    chunk.sums[0] =
        moments_[chunk.variable].AdvanceUnlisted(chunk.begin, chunk.end);
  }

  // Calls body(tile, update) for each tile. update(element, line, column) is
  // the unscaled update of an element, given its place in the tile.
  template <class Body>
  void ForEachTile(const Chunk& chunk, Body body) const {
    const Moments& moments = moments_[chunk.variable];
    Tile tile;
    T row_factors[kMaxTileHeight];
    T column_factors[kTileWidth];
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      moments.tiling.Locate(index, &tile);
      moments.RowFactors(tile, row_factors);
      moments.ColumnFactors(tile, column_factors);
      body(tile, [&](const auto& element, int64_t line, int64_t column) {
        const auto g = element.Gradient();
        using V = std::decay_t<decltype(g)>;
        return Rule::FactoredUpdate(g, V(row_factors[line]),
                                    Decode<V>(column_factors + column));
      });
    }
  }

  template <class G>
  TFO_KERNEL void MeasureUpdate(Chunk& chunk) {
    const int64_t stride = moments_[chunk.variable].tiling.width;
    auto streams = StreamsOf<G>(chunk);
    double total = 0;
    ForEachTile(chunk, [&](const Tile& tile, auto update) {
      ForEachBundle(tile, streams, [&](const Span& span, auto lines) {
        total += SumSquares<T>(tile.width, [&](auto lanes, int64_t i) {
          return ArrayOf(lines.kEach, [&](int k) {
            const auto element = streams.At(lanes, lines[k] * stride + i);
            return update(element, span.place + lines[k], i);
          });
        });
      });
    });
    chunk.sums[0] = total;
  }

  TFO_KERNEL void Apply(Chunk& chunk) {
    // Two lines at once keep the memory busier, which is the limit unless
    // numbers are decoded and rounded.
    constexpr bool kMixed = std::is_same_v<Stored, Mixed>;
    constexpr int kLines = kMixed ? 1 : 2;
    const auto c = coefficients_.rounded(chunk.variable);
    const int64_t stride = moments_[chunk.variable].tiling.width;
    auto streams = StreamsOf(chunk);
    ForEachTile(chunk, [&](const Tile& tile, auto update) {
      ForEachSpan(tile, streams, [&](const Span span) {
        streams.PrefetchState(span.stretch);
        InBundles<kLines>(span.height, [&](auto lines) {
          ForEach<T, kMixed>(tile.width, [&](auto lanes, int64_t i) {
            constexpr int kCount = decltype(lines)::kEach.size();
#pragma GCC unroll 4
            for (int k = 0; k < kCount; ++k) {
              const auto element = streams.At(lanes, lines[k] * stride + i);
              Rule::Move(c.For(lanes),
                         update(element, span.place + lines[k], i), element);
            }
          });
        });
      });
    });
  }

  // Calls body(tile, its FlatFactors) for each tile of short lines.
  template <class Body>
  void ForEachShortTile(const Chunk& chunk, Body body) const {
    const Moments& moments = moments_[chunk.variable];
    const Tiling& tiling = moments.tiling;
    Tile tile;
    FlatFactors<Rule, T> factors;
    alignas(Pack<T>) Padded<T, kMaxTileHeight> compact;
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      tiling.Locate(index, &tile);
      // No later tile of the matrix is taller.
      if (index == chunk.begin || tile.band == 0) {
        T* columns = tile.height == 1 ? factors.columns : compact;
        moments.ColumnFactors(tile, columns);
        Repeated(columns, 1, tile.height, tile.width, factors.columns);
      }
      T* rows = tile.width == 1 ? factors.rows : compact;
      moments.RowFactors(tile, rows);
      Repeated(rows, tile.height, tile.width, 1, factors.rows);
      body(tile, factors);
    }
  }

  template <class G>
  TFO_KERNEL void AddShortSquares(Chunk& chunk) {
    Moments& moments = moments_[chunk.variable];
    auto streams = StreamsOf<G>(chunk);
    Tile tile;
    alignas(Pack<T>) Flat<T> squares;
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      moments.tiling.Locate(i, &tile);
      ForEachSpan(tile, streams, [&](const Span& span) {
        SquareGradients(streams, span.height * tile.width,
                        squares + span.place * tile.width);
      });
      moments.AddShortSquares(tile, squares);
    }
  }

  template <class G>
  TFO_KERNEL void MeasureShort(Chunk& chunk) {
    auto streams = StreamsOf<G>(chunk);
    double total = 0;
    ForEachShortTile(chunk, [&](const Tile& tile, const auto& factors) {
      ForEachSpan(tile, streams, [&](const Span& span) {
        total += factors.SumOfSquaredUpdates(streams, span.height * tile.width,
                                             span.place * tile.width);
      });
    });
    chunk.sums[0] = total;
  }

  TFO_KERNEL void ApplyShort(Chunk& chunk) {
    const auto c = coefficients_.rounded(chunk.variable);
    auto streams = StreamsOf(chunk);
    ForEachShortTile(chunk, [&](const Tile& tile, const auto& factors) {
      ForEachSpan(tile, streams, [&](const Span& span) {
        streams.PrefetchState(span.stretch);
        factors.Move(c, streams, span.height * tile.width,
                     span.place * tile.width);
      });
    });
  }

  // Calls body(batch, its stretch) with `streams` at each batch of a chunk.
  template <class Streams, class Body>
  void ForEachBatch(const Chunk& chunk, Streams& streams, Body body) const {
    const Variable& variable = call_.variables[chunk.variable];
    const int64_t area = variable.height * variable.width;
    StretchCursor cursor(rows_[chunk.variable], false, chunk.begin * area,
                         chunk.end * area, kBatchElements / area * area);
    for (Stretch stretch; cursor.Next(&stretch);) {
      streams.PrefetchGradient(stretch);
      streams.MoveTo(stretch);
      body(SmallMatrices<Rule, T>(coefficients_.rounded(chunk.variable),
                                  variable, stretch),
           stretch);
    }
  }

  // A batch holds all that its averages depend on, so one pass does for two.
  template <class G>
  TFO_KERNEL void AddAndMeasureBatches(Chunk& chunk) {
    auto streams = StreamsOf<G>(chunk);
    alignas(Pack<T>) Flat<T> squares;
    FlatFactors<Rule, T> factors;
    double total = 0;
    ForEachBatch(chunk, streams, [&](const auto& batch, Stretch stretch) {
      SquareGradients(streams, stretch.size, squares);
      batch.AddSquares(squares);
      batch.Factors(factors);
      total += factors.SumOfSquaredUpdates(streams, stretch.size, 0);
    });
    chunk.sums[0] = total;
  }

  TFO_KERNEL void ApplyBatches(Chunk& chunk) {
    const auto c = coefficients_.rounded(chunk.variable);
    auto streams = StreamsOf(chunk);
    FlatFactors<Rule, T> factors;
    ForEachBatch(chunk, streams, [&](const auto& batch, Stretch stretch) {
      streams.PrefetchState(stretch);
      batch.Factors(factors);
      factors.Move(c, streams, stretch.size, 0);
    });
  }

  // Momentum and weight decay move even the rows that have no gradient.
  TFO_KERNEL void MoveUnlisted(Chunk& chunk) {
    const auto c = coefficients_.rounded(chunk.variable);
    auto streams = StreamsOf(chunk);
    StretchCursor cursor(rows_[chunk.variable], true, chunk.begin, chunk.end);
    for (Stretch stretch; cursor.Next(&stretch);) {
      if (stretch.listed()) continue;
      streams.MoveTo(stretch);
      ForEach<T>(stretch.size, [&](auto lanes, int64_t i) {
        const auto element = streams.At(lanes, i);
        Rule::Move(c.For(lanes), decltype(lanes)(0), element);
      });
    }
  }

  const call::Apply& call_;
  const std::vector<Rows>& rows_;
  const bool all_rows_;
  const typename Rule::Options options_;
  const Coefficients<Rule, T> coefficients_;
  std::vector<Moments> moments_;
  std::vector<int64_t> sizes_;  // The work, in listed elements.
  std::vector<double> scales_;
  Chunks weights_, tiles_, bands_, blocks_;
  Chunks unlisted_averages_, unlisted_weights_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_FACTORED_H_
