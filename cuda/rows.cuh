// A gradient as the kernels read it: dense, marked, or distinct rows with
// their sums.
#ifndef TFO_CUDA_ROWS_CUH_
#define TFO_CUDA_ROWS_CUH_

#include <vector>

#include "cuda/repeats.cuh"

namespace tfo::gpu {

inline constexpr int64_t kUnlisted = -1;

// Where an element or a line lies in the variable, and in the gradient.
struct Site {
  int64_t stored;
  int64_t gradient;

  TFO_DEVICE bool listed() const { return gradient != kUnlisted; }
};

// What `Rows::list` holds.
enum class Listing {
  kNone,       // The gradient is dense.
  kIds,        // Lazy mode: the distinct rows' ids in ascending order.
  kRanks,      // For each row of the table, its place in `values`, or -1.
  kMarks,      // A bool for each row. `values` has the table's shape.
  kLazyMarks,  // Likewise, and the other rows are left alone.
};

struct Rows {
  const void* values = nullptr;
  int64_t row_size = 0;
  Listing listing = Listing::kNone;
  const void* list = nullptr;
  // Lazy mode: the number of listed rows. Marks are counted only on request.
  const int* count = nullptr;

  // A step walks the rows that have ids, and otherwise all `total` units. A
  // unit is an element or a line, and a row has `per_row` of them.
  TFO_DEVICE int64_t Covered(int64_t total, int64_t per_row) const {
    return has_ids() ? *count * per_row : total;
  }
  // The units that it updates.
  TFO_DEVICE int64_t Counted(int64_t total, int64_t per_row) const {
    return count != nullptr ? *count * per_row : total;
  }
  // Whether a step walks past a site without updating it.
  TFO_DEVICE bool Skips(Site site) const {
    return listing == Listing::kLazyMarks && !site.listed();
  }

  TFO_FORMULA bool dense() const { return listing == Listing::kNone; }
  TFO_FORMULA bool has_ids() const { return listing == Listing::kIds; }
  TFO_FORMULA bool has_marks() const {
    return listing == Listing::kMarks || listing == Listing::kLazyMarks;
  }

  TFO_DEVICE Site Locate(int64_t unit, int64_t per_row) const {
    if (dense()) return {unit, unit};
    const int64_t row = unit / per_row, rest = unit - row * per_row;
    return Locate(unit, LookUp(row), per_row, rest);
  }

  // Locate() in two halves, so that several loads can be under way. Each kind
  // of list fills one field, and leaves the others zero.
  struct Found {
    int64_t id;
    int rank, mark;
  };
  TFO_DEVICE Found LookUp(int64_t row) const {
    return {has_ids() ? Listed<int64_t>(row) : 0,
            listing == Listing::kRanks ? Listed<int>(row) : 0,
            has_marks() ? Listed<uint8_t>(row) : 0};
  }
  TFO_DEVICE Site Locate(int64_t unit, Found row, int64_t per_row,
                         int64_t rest) const {
    const int64_t other = (row.id + row.rank) * per_row + rest;
    if (has_ids()) return {other, unit};
    if (has_marks()) return {unit, row.mark != 0 ? unit : kUnlisted};
    return {unit, row.rank < 0 ? kUnlisted : other};
  }

  template <class Entry>
  TFO_DEVICE Entry Listed(int64_t row) const {
    return __ldg(static_cast<const Entry*>(list) + row);
  }
};

// The most that a sparse gradient can list. Only the device knows how many do.
inline int64_t MostRows(const Gradient& gradient) {
  return Least(NumIndices(gradient), gradient.indices.limit);
}

// Whether packs of the widest kind fit the gradient's memory and its rows.
inline bool IsAligned(const Rows& rows, Dtype dtype) {
  return IsAligned(rows.values, dtype) &&
         (rows.dense() || rows.row_size % kWide == 0);
}

// When the repeats of a row are summed.
enum class Summing {
  kAhead,    // Into `Rows::values`. Marks have no repeats, and are counted.
  kInVisit,  // By the one kernel that reads the row, from `repeats`.
};

struct GradientRows {
  Dtype dtype;  // Of each `Rows::values`.
  std::vector<Rows> rows = {};
  Table<Repeats> repeats = {};  // Empty unless a kernel has yet to sum them.
};

// Drops an index that is out of range, or whose bag is. `orders` is as for
// Sort().
GradientRows ReadRows(Dtype dtype, Mode mode,
                      const std::vector<Gradient>& gradients, Summing summing,
                      const std::vector<int64_t*>& orders, Queue& queue);

std::vector<Rows> ReadMarks(Mode mode, const std::vector<Gradient>& gradients,
                            bool counted, Queue& queue);

}  // namespace tfo::gpu

#endif  // TFO_CUDA_ROWS_CUH_
