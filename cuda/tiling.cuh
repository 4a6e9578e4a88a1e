// Cutting a stack of matrices into tiles, one for each warp.
//
// A line is a row of a matrix, as opposed to a row of a table. A tile is a
// strip of columns in a band of lines. Lanes lie across a strip, and those that
// a narrow matrix leaves over take the next lines, so every shape reads
// coalesced.
#ifndef TFO_CUDA_TILING_CUH_
#define TFO_CUDA_TILING_CUH_

#include <vector>

#include "cuda/tensors.cuh"

namespace tfo::gpu {

// Sums that tiles leave in `parts` pieces, as an array [parts][outputs].
struct PartialSums {
  int64_t first, parts, outputs;

  // The threads that add one output's pieces: few, unless the pieces are many.
  TFO_FORMULA int team() const {
    int team = 1;
    while (team < kThreads && team * 32 < parts) team *= 2;
    return team;
  }
  TFO_FORMULA int64_t blocks() const {
    return CeilDiv(outputs, kThreads / team());
  }
};

// In lazy mode the sizes are bounds, and Lines() tells what the step covers.
struct Tiling {
  int64_t height, width;
  int64_t lines_per_row;
  int64_t band_height;
  PartialSums row_sums;     // Strips of lines.
  PartialSums column_sums;  // Bands of the columns of all matrices.
  int first_band, first_sum_block;
  int across;       // The lanes on one line.
  bool one_matrix;  // Its lines are the table's rows.

  TFO_FORMULA int64_t strips() const { return row_sums.parts; }
  TFO_FORMULA int64_t bands() const { return column_sums.parts; }
  TFO_DEVICE int64_t Lines(const Rows& rows) const {
    return rows.Covered(row_sums.outputs, lines_per_row);
  }
  // The lines that a mean covers.
  TFO_DEVICE int64_t CountedHeight(const Rows& rows) const {
    return one_matrix ? rows.Counted(height, 1) : height;
  }
  TFO_DEVICE int64_t StoredMatrix(const Rows& rows, int64_t matrix) const {
    if (!rows.has_ids() || one_matrix) return matrix;
    return rows.Locate(matrix * height, lines_per_row).stored / height;
  }
  // Whether a step leaves all lines of a matrix alone.
  TFO_DEVICE bool SkipsMatrix(const Rows& rows, int64_t matrix) const {
    if (!rows.has_marks()) return false;
    return one_matrix ? CountedHeight(rows) == 0
                      : rows.Skips(rows.Locate(matrix * height, lines_per_row));
  }
};

// Plans the tiles of one variable after another.
struct TilePlan {
  // A band is this many loads of a warp, or more if there would be too many.
  static constexpr int64_t kBandLoads = 32, kMaxBands = 4096;

  void Add(const Variable& variable, Mode mode, Tensor& tensor) {
    const int64_t elements = MostElements(variable, mode);
    Tiling t{};
    t.height = elements > 0 ? variable.height : 1;
    t.width = elements > 0 ? variable.width : 1;
    t.lines_per_row = variable.gradient.row_size / t.width;
    t.one_matrix = elements > 0 && t.lines_per_row == 1 &&
                   variable.size / t.width == variable.height;
    const int64_t lines = elements / t.width;
    if (t.one_matrix) t.height = lines;
    const int64_t matrices = lines / t.height;

    tensor.aligned &= t.width % kWide == 0;
    const int64_t packs = CeilDiv(t.width, kWide);
    t.across = 1;
    while (t.across < Least(packs, kWarpSize)) t.across *= 2;
    const int64_t least_band = kBandLoads * (kWarpSize / t.across);
    t.band_height =
        CeilDiv(CeilDiv(t.height, kMaxBands), least_band) * least_band;
    t.row_sums = AddSums(CeilDiv(packs, t.across), lines);
    t.column_sums =
        AddSums(CeilDiv(t.height, t.band_height), matrices * t.width);

    t.first_band = bands.Add(matrices * t.bands());
    t.first_sum_block =
        sum_blocks.Add(t.row_sums.blocks() + t.column_sums.blocks());
    const int64_t tiles = matrices * t.bands() * t.strips();
    tensor.TakeBlocks(blocks, CeilDiv(tiles, kWarps));
    tilings.push_back(t);
  }

  PartialSums AddSums(int64_t parts, int64_t outputs) {
    const PartialSums sums{num_partial_sums, parts, outputs};
    num_partial_sums += parts * outputs;
    return sums;
  }

  std::vector<Tiling> tilings;
  Ranges blocks, bands, sum_blocks;
  int64_t num_partial_sums = 0;
};

// Locates elements that lie `pitch` apart, several at once and with no
// division.
class Walk {
 public:
  TFO_DEVICE Walk(const Rows& rows, int64_t first, int64_t pitch)
      : rows_(rows), pitch_(pitch), at_(first) {
    if (rows.dense()) return;
    row_ = first / rows.row_size;
    rest_ = first - row_ * rows.row_size;
    rows_per_step_ = static_cast<int>(pitch / rows.row_size);
    rest_per_step_ = pitch - rows_per_step_ * rows.row_size;
  }

  // Only the first `wanted` sites are valid.
  template <int kCount>
  TFO_DEVICE void Next(int wanted, Site (&sites)[kCount]) {
#pragma unroll
    for (int k = 0; k < kCount; ++k, at_ += pitch_) sites[k] = {at_, at_};
    if (rows_.dense()) return;
    Rows::Found found[kCount] = {};
    int64_t rests[kCount];
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (k < wanted) found[k] = rows_.LookUp(row_);
      rests[k] = rest_;
      rest_ += rest_per_step_;
      const bool carry = rest_ >= rows_.row_size;
      row_ += rows_per_step_ + (carry ? 1 : 0);
      rest_ -= carry ? rows_.row_size : 0;
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      sites[k] =
          rows_.Locate(sites[k].stored, found[k], rows_.row_size, rests[k]);
  }

 private:
  const Rows& rows_;
  const int64_t pitch_;
  int64_t at_, row_ = 0, rest_ = 0, rest_per_step_ = 0;
  int rows_per_step_ = 0;
};

// This thread's share of its warp's tile: kWide columns. They are neighbours if
// the arrays are aligned, and otherwise lie so that each load coalesces.
template <class L>
struct Tile {
  TFO_DEVICE Tile(const Tiling& t, const Rows& rows, int block)
      : across(t.across) {
    const int64_t tile = int64_t{block} * kWarps + threadIdx.x / kWarpSize;
    const int64_t band_of_all = tile / t.strips();
    strip = tile - band_of_all * t.strips();
    matrix = band_of_all / t.bands();
    band = band_of_all - matrix * t.bands();
    const int64_t top = matrix * t.height, lines = t.Lines(rows);
    exists = top < lines;
    first_line = top + band * t.band_height;
    end_line = Least(Least(first_line + t.band_height, top + t.height), lines);
    const int lane = LaneInWarp() & (across - 1);
    column = strip * across * kWide;
    if constexpr (std::is_same_v<L, SpreadLanes>) {
      column += lane;
      // CeilDiv by a power of two, with no division.
      const int log_across = __ffs(across) - 1;
      const int64_t left = (t.width - column + across - 1) >> log_across;
      lanes = {across, static_cast<int>(Least(left, kWide))};
    } else {
      column += lane * kWide;
    }
    inside = exists && column < t.width;
  }

  TFO_DEVICE bool leads_line() const {
    return (LaneInWarp() & (across - 1)) == 0;
  }
  TFO_DEVICE bool leads_column() const { return LaneInWarp() < across; }

  // Calls use(line, whether it is in the tile, load(line, site of the pack)),
  // with several loads in flight. Lines count from `first_line`. The whole warp
  // calls `use`, with zeros outside the tile.
  template <int kInFlight, class Load, class Use>
  TFO_DEVICE void ForEachLine(const Tiling& t, const Rows& rows, Load load,
                              Use use) const {
    if (first_line >= end_line) return;
    const int step = kWarpSize / across, own = LaneInWarp() / across;
    const int height = static_cast<int>(end_line - first_line);
    Walk walk(rows, (first_line + own) * t.width + column, step * t.width);
    int wanted = inside ? (height - own + step - 1) / step : 0;
#pragma unroll 1
    for (int top = 0; top < height;
         top += kInFlight * step, wanted -= kInFlight) {
      Site sites[kInFlight];
      walk.Next(wanted, sites);
      decltype(load(0, Site())) loaded[kInFlight] = {};
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (k < wanted) loaded[k] = load(top + k * step + own, sites[k]);
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k)
        use(top + k * step + own, k < wanted, loaded[k]);
    }
  }

  const int across;
  L lanes;
  int64_t matrix, band, strip;
  int64_t first_line, end_line, column;
  bool exists;  // Alike for the whole warp.
  bool inside;
};

}  // namespace tfo::gpu

#endif  // TFO_CUDA_TILING_CUH_
