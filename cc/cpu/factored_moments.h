// A factored rule's row and column averages for one variable.
#ifndef TFO_CC_CPU_FACTORED_MOMENTS_H_
#define TFO_CC_CPU_FACTORED_MOMENTS_H_

#include <memory>
#include <numeric>
#include <vector>

#include "cc/cpu/element.h"
#include "cc/cpu/flat_factors.h"

namespace tfo::cpu::TFO_ISA {

// Calls body(span) with `streams` at each span of a tile.
template <class Streams, class Body>
void ForEachSpan(const Tile& tile, Streams& streams, Body body) {
  for (const Span& span : tile) {
    streams.PrefetchGradient(span.stretch);
    streams.MoveTo(span.stretch);
    body(span);
  }
}

// Likewise body(span, lines), for each Bundle of a span's lines. The processor
// prefetches along one stream in each page, so these are not neighbours.
template <class Streams, class Body>
void ForEachBundle(const Tile& tile, Streams& streams, Body body) {
  ForEachSpan(tile, streams, [&](const Span& span) {
    InBundles(span.height, [&](auto lines) { body(span, lines); });
  });
}

// A tile that spans its lines or columns updates their averages at once.
// Otherwise it leaves partial sums, which the Finish functions add in order.
template <class Rule, class T>
class FactoredMoments {
 public:
  using Coefficients = Constants<Rule::template Coefficients, T>;
  static constexpr int64_t kColumnsPerBlock = 64;

  FactoredMoments(const Coefficients& coefficients, const Variable& variable,
                  const Rows& rows, bool all_rows)
      : tiling(variable, rows),
        c_(coefficients),
        line_averages_(static_cast<T*>(variable.slots[Rule::kRow])),
        column_averages_(static_cast<T*>(variable.slots[Rule::kColumn])),
        counted_height_(all_rows ? tiling.full_height : tiling.height),
        matrices_(counted_height_ > 0 ? tiling.matrices : 0) {
    if (num_unfinished_bands() > 0) {
      row_partials_.reset(new T[matrices_ * tiling.height * tiling.strips]);
    }
    if (num_unfinished_blocks() > 0) {
      column_partials_.reset(new T[matrices_ * tiling.bands * tiling.width]);
    }
    // A small matrix in a stack finds its mean in its own tile.
    if (tiling.one_matrix || tiling.bands > 1) {
      band_totals_.resize(matrices_ * tiling.bands);
      row_means_.resize(matrices_);
    }
  }

  int64_t num_unfinished_bands() const {
    return tiling.strips == 1 ? 0 : matrices_ * tiling.bands;
  }
  int64_t num_unfinished_blocks() const {
    return tiling.bands == 1 ? 0 : matrices_ * blocks_per_matrix();
  }

  template <class Streams>
  void AddSquares(const Tile& tile, Streams& streams) {
    T row_sums[kMaxTileHeight];
    T column_sums[kTileWidth];
    std::fill_n(column_sums, tile.width, T(0));
    const int64_t stride = tiling.width;
    ForEachBundle(tile, streams, [&](const Span& span, auto lines) {
      const auto sums = SumEach<T>(tile.width, [&](auto lanes, int64_t i) {
        using V = decltype(lanes);
        const auto squares = ArrayOf(lines.kEach, [&](int k) {
          const V g = streams.At(lanes, lines[k] * stride + i).Gradient();
          return g * g;
        });
        Store(Load<V>(column_sums + i) + Total(squares), column_sums + i);
        return squares;
      });
      for (size_t k = 0; k < sums.size(); ++k) {
        row_sums[span.place + lines[k]] = sums[k];
      }
    });
    TakeSums(tile, row_sums, column_sums);
  }

  TFO_KERNEL void AddShortSquares(const Tile& tile, Flat<T>& squares) {
    constexpr int kLanes = Pack<T>::kLanes;
    static_assert(kMostLanes % kLanes == 0);
    const int64_t size = tile.height * tile.width;
    // After so many elements, each lane is back in the same column.
    const int64_t period = kLanes * tile.width, periods = CeilDiv(size, period);
    std::fill(squares + size, squares + periods * period, T(0));
    alignas(Pack<T>) Flat<T> row_sums, folded, column_sums;
    TakeSums(tile, Sums(squares, tile.height, tile.width, 1, row_sums),
             Sums(Sums(squares, 1, periods, period, folded), 1, kLanes,
                  tile.width, column_sums));
  }

  void FinishBand(int64_t band) {
    Tile tile;
    tiling.Locate(band * tiling.strips, &tile);
    T sums[kMaxTileHeight];
    AddPartials(RowPartials(tile, 0), tiling.strips, matrices_ * tiling.height,
                tile.height, sums);
    AdvanceLines(tile, sums);
  }

  void FinishColumnBlock(int64_t block) {
    const int64_t matrix = block / blocks_per_matrix();
    const int64_t first = block % blocks_per_matrix() * kColumnsPerBlock;
    const int64_t width = std::min(kColumnsPerBlock, tiling.width - first);
    T sums[kColumnsPerBlock];
    AddPartials(ColumnPartials(matrix, 0) + first, tiling.bands, tiling.width,
                width, sums);
    AdvanceColumns(matrix, first, width, sums);
  }

  // Gives the unlisted ones of table rows [begin, end) a zero gradient, and
  // returns the sum of their row averages.
  double AdvanceUnlisted(int64_t begin, int64_t end) {
    if (!tiling.one_matrix) {
      const int64_t matrices = tiling.lines_per_row / tiling.full_height;
      Decay(column_averages_, matrices * tiling.width, begin, end);
    }
    return Decay(line_averages_, tiling.lines_per_row, begin, end);
  }

  void FinishMeans(double unlisted_total) {
    for (size_t matrix = 0; matrix < row_means_.size(); ++matrix) {
      const double* totals = band_totals_.data() + matrix * tiling.bands;
      const double rest = tiling.one_matrix ? unlisted_total : 0;
      row_means_[matrix] =
          std::accumulate(totals, totals + tiling.bands, rest) /
          counted_height_;
    }
  }

  // Without `__restrict`, the root of the mean would be taken in every turn.
  TFO_KERNEL void RowFactors(const Tile& tile, T* __restrict factors) const {
    const T* averages = GatherAverages(tile, factors);
    const T mean =
        row_means_.empty()
            ? std::accumulate(averages, averages + tile.height, 0.0) /
                  tile.height
            : row_means_[tile.matrix];
    ForEach<T>(tile.height, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      Store(Rule::RowFactor(c_.For(lanes), Load<V>(averages + i), V(mean)),
            factors + i);
    });
  }

  TFO_KERNEL void ColumnFactors(const Tile& tile, T* factors) const {
    const T* averages = Columns(tile.matrix) + tile.first_column;
    ForEach<T>(tile.width, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      Store(Rule::ColumnFactor(c_.For(lanes), Load<V>(averages + i)),
            factors + i);
    });
  }

  const Tiling tiling;

 private:
  int64_t blocks_per_matrix() const {
    return CeilDiv(tiling.width, kColumnsPerBlock);
  }
  T* Columns(int64_t matrix) const {
    return column_averages_ + tiling.StoredMatrix(matrix) * tiling.width;
  }
  T* RowPartials(const Tile& tile, int64_t strip) const {
    return row_partials_.get() + strip * matrices_ * tiling.height +
           tile.first_line;
  }
  T* ColumnPartials(int64_t matrix, int64_t band) const {
    return column_partials_.get() +
           (matrix * tiling.bands + band) * tiling.width;
  }

  static void AddPartials(const T* partials, int64_t count, int64_t stride,
                          int64_t size, T* sums) {
    double totals[std::max(kMaxTileHeight, kColumnsPerBlock)] = {};
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t i = 0; i < size; ++i) totals[i] += partials[k * stride + i];
    }
    std::copy_n(totals, size, sums);
  }

  TFO_KERNEL void TakeSums(const Tile& tile, const T* row_sums,
                           const T* column_sums) {
    if (tiling.strips == 1) {
      AdvanceLines(tile, row_sums);
    } else {
      std::copy_n(row_sums, tile.height, RowPartials(tile, tile.strip));
    }
    if (tiling.bands == 1) {
      AdvanceColumns(tile.matrix, tile.first_column, tile.width, column_sums);
    } else {
      std::copy_n(column_sums, tile.width,
                  ColumnPartials(tile.matrix, tile.band) + tile.first_column);
    }
  }

  // Those of a tile's lines, which are copied to `buffer` if they lie apart.
  T* GatherAverages(const Tile& tile, T* buffer) const {
    if (tile.num_spans == 1) return line_averages_ + tile.spans[0].line;
    tile.ForEachLine([&](int64_t place, int64_t line) {
      buffer[place] = line_averages_[line];
    });
    return buffer;
  }

  void AdvanceLines(const Tile& tile, const T* sums) {
    const T share = 1.0 / tiling.width;
    T buffer[kMaxTileHeight];
    T* const averages = GatherAverages(tile, buffer);
    const double total = Advance(averages, sums, share, tile.height);
    if (averages == buffer) {
      tile.ForEachLine([&](int64_t place, int64_t line) {
        line_averages_[line] = buffer[place];
      });
    }
    if (!band_totals_.empty()) {
      band_totals_[tile.matrix * tiling.bands + tile.band] = total;
    }
  }

  void AdvanceColumns(int64_t matrix, int64_t first, int64_t width,
                      const T* sums) {
    const T share = 1.0 / counted_height_;
    Advance(Columns(matrix) + first, sums, share, width);
  }

  // Returns the sum of the new averages.
  double Advance(T* averages, const T* sums, T share, int64_t count) {
    return Sum<T>(count, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      PrefetchAhead(averages + i);
      const V mean = sums == nullptr ? V(0) : Load<V>(sums + i) * V(share);
      const V next = Rule::Average(c_.For(lanes), Load<V>(averages + i), mean);
      Store(next, averages + i);
      return next;
    });
  }

  double Decay(T* averages, int64_t per_row, int64_t begin, int64_t end) {
    Rows rows = tiling.rows;
    rows.row_size = per_row;
    StretchCursor cursor(rows, true, begin * per_row, end * per_row);
    double total = 0;
    for (Stretch stretch; cursor.Next(&stretch);) {
      if (!stretch.listed())
        total += Advance(averages + stretch.offset, nullptr, 0, stretch.size);
    }
    return total;
  }

  const Coefficients& c_;
  T* const line_averages_;
  T* const column_averages_;
  const int64_t counted_height_;  // The lines that a mean covers.
  const int64_t matrices_;
  std::unique_ptr<T[]> row_partials_, column_partials_;
  std::vector<double> band_totals_, row_means_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_FACTORED_MOMENTS_H_
