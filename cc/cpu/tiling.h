// The geometry of a factored variable: a stack of matrices cut into tiles. A
// row of a matrix is called a line here, as a row of a table can hold many.
#ifndef TFO_CC_CPU_TILING_H_
#define TFO_CC_CPU_TILING_H_

#include <algorithm>
#include <cstdint>

#include "cc/cpu/chunks.h"
#include "cc/cpu/stretches.h"

namespace tfo::cpu {

inline constexpr int64_t kMinTileHeight = 32;
inline constexpr int64_t kMaxTileHeight = 256;
// Most lines are whole, as the processor prefetches best along one stream.
inline constexpr int64_t kTileWidth = 4096;
inline constexpr int64_t kTileElements = 65536;
// Vectors run across lines of up to this width.
inline constexpr int64_t kShortLine = 16;
// Matrices of up to this area are batched even if their lines are long.
inline constexpr int64_t kSmallMatrix = 64;
// Not a multiple of 4 KB, at which a load would wait for an unrelated store.
inline constexpr int64_t kBatchElements = 1152;
// A full tile of short lines is a multiple of this high, to fill whole vectors.
inline constexpr int64_t kMostLanes = 16;

enum class Layout {
  kLongLines,   // Vectors run along each line of a tile.
  kShortLines,  // They run through a tile, which is no larger than a batch.
  kBatches,     // They run through a batch of a stack's small matrices.
};

// Lines of a tile that follow each other in the variable and in its gradient.
struct Span {
  Stretch stretch;  // The tile's part of the first line.
  int64_t line;     // Its number in the variable.
  int64_t place;    // Its number in the tile.
  int64_t height;
};

// Matrices and lines are numbered among those that have a gradient.
struct Tile {
  int64_t matrix;
  int64_t band;   // Its place from the top.
  int64_t strip;  // Its place from the left.
  int64_t first_line, height;
  int64_t first_column, width;
  int64_t num_spans;
  Span spans[kMaxTileHeight];

  const Span* begin() const { return spans; }
  const Span* end() const { return spans + num_spans; }

  // Calls body(number in the tile, number in the variable).
  template <class Body>
  void ForEachLine(Body body) const {
    // The loop over a span can become a call of memmove, even for one line.
    if (num_spans == height) {
      for (int64_t k = 0; k < height; ++k) body(k, spans[k].line);
      return;
    }
    for (const Span& span : *this) {
      for (int64_t k = 0; k < span.height; ++k) {
        body(span.place + k, span.line + k);
      }
    }
  }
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
    const bool short_lines = width <= kShortLine;
    const int64_t small = short_lines ? kBatchElements : kSmallMatrix;
    if (!one_matrix && height * width <= small) {
      layout = Layout::kBatches;
      band_height = height;
    } else if (short_lines) {
      layout = Layout::kShortLines;
      band_height = std::min(kBatchElements / width / kMostLanes * kMostLanes,
                             kMaxTileHeight);
    } else {
      // Narrow tiles are taller, to make up for what each tile costs.
      band_height =
          std::clamp(kTileElements / width, kMinTileHeight, kMaxTileHeight);
    }
    bands = CeilDiv(height, band_height);
    strips = CeilDiv(width, kTileWidth);
  }

  // Each small matrix counts as one.
  int64_t num_tiles() const { return matrices * bands * strips; }
  int64_t tile_size() const {
    return std::clamp<int64_t>(height, 1, band_height) *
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
    tile->first_line = tile->matrix * height + tile->band * band_height;
    tile->height = std::min(band_height, height - tile->band * band_height);
    tile->first_column = tile->strip * kTileWidth;
    tile->width = std::min(kTileWidth, width - tile->first_column);
    int64_t row = tile->first_line / lines_per_row;
    int64_t line = tile->first_line % lines_per_row;
    int64_t count = 0;
    for (int64_t place = 0; place < tile->height; ++row, line = 0) {
      const int64_t column = line * width + tile->first_column;
      const int64_t lines =
          std::min(lines_per_row - line, tile->height - place);
      tile->spans[count++] = {
          {rows.ids[row] * rows.row_size + column, tile->width, row, column},
          rows.ids[row] * lines_per_row + line,
          place,
          lines};
      place += lines;
    }
    tile->num_spans = count;
  }

  const Rows rows;
  const int64_t full_height, width;
  bool one_matrix = false;
  Layout layout = Layout::kLongLines;
  int64_t lines_per_row = 0, band_height = 1;
  int64_t matrices = 0, height = 0, bands = 0, strips = 0;
};

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_TILING_H_
