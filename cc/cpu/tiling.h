// The geometry of a factored variable: a stack of matrices cut into tiles. A
// row of a matrix is called a line here, as a row of a table can hold many.
#ifndef TFO_CC_CPU_TILING_H_
#define TFO_CC_CPU_TILING_H_

#include <algorithm>
#include <cstdint>

#include "cc/cpu/chunks.h"
#include "cc/cpu/runs.h"

namespace tfo::cpu {

inline constexpr int64_t kTileHeight = 64;
inline constexpr int64_t kTileWidth = 1024;
inline constexpr int64_t kElementsAhead = 256;

// Matrices and lines are numbered among those that have a gradient.
struct Tile {
  int64_t matrix;
  int64_t band;   // Its place from the top.
  int64_t strip;  // Its place from the left.
  int64_t first_line, height;
  int64_t first_column, width;
  // For each line: where its part lies, and its number in the variable.
  Run runs[kTileHeight];
  int64_t lines[kTileHeight];

  // A line that comes soon enough after `line` to be worth prefetching.
  const Run& Ahead(int64_t line) const {
    return runs[std::min(line + lines_ahead, height - 1)];
  }
  int64_t lines_ahead;
};

// Tiles cover only the lines that have a gradient.
struct Tiling {
  Tiling(const Variable& variable, const Rows& listed)
      : rows(listed), full_height(variable.height), width(variable.width) {
    if (variable.size == 0) return;
    one_matrix = variable.size == full_height * width;
    lines_per_row = rows.row_size / width;
    const int64_t lines = rows.count * lines_per_row;
    matrices = one_matrix ? 1 : lines / full_height;
    height = one_matrix ? lines : full_height;
    bands = CeilDiv(height, kTileHeight);
    strips = CeilDiv(width, kTileWidth);
  }

  int64_t num_tiles() const { return matrices * bands * strips; }
  int64_t tile_size() const {
    return std::clamp<int64_t>(height, 1, kTileHeight) *
           std::clamp<int64_t>(width, 1, kTileWidth);
  }

  // The number in the variable of a matrix that has a gradient.
  int64_t StoredMatrix(int64_t matrix) const {
    if (one_matrix) return 0;
    const int64_t per_row = lines_per_row / full_height;
    return rows.ids[matrix / per_row] * per_row + matrix % per_row;
  }

  void Locate(int64_t index, Tile* tile) const {
    tile->strip = index % strips;
    tile->band = index / strips % bands;
    tile->matrix = index / strips / bands;
    tile->first_line = tile->matrix * height + tile->band * kTileHeight;
    tile->height = std::min(kTileHeight, height - tile->band * kTileHeight);
    tile->first_column = tile->strip * kTileWidth;
    tile->width = std::min(kTileWidth, width - tile->first_column);
    tile->lines_ahead = CeilDiv(kElementsAhead, tile->width);
    int64_t row = tile->first_line / lines_per_row;
    int64_t line = tile->first_line % lines_per_row;
    for (int64_t i = 0; i < tile->height; ++i) {
      tile->lines[i] = rows.ids[row] * lines_per_row + line;
      tile->runs[i] = {tile->lines[i] * width + tile->first_column, tile->width,
                       row, line * width + tile->first_column};
      if (++line == lines_per_row) {
        line = 0;
        ++row;
      }
    }
  }

  const Rows rows;
  const int64_t full_height, width;
  bool one_matrix = false;
  int64_t lines_per_row = 0;
  int64_t matrices = 0, height = 0, bands = 0, strips = 0;
};

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_TILING_H_
