// Sums the terms of a sparse gradient that have equal indices.
//
// A hot id must not leave one thread a long sum. So each aligned window of
// sorted places that lists a single row is summed first, and so is each of 16
// such windows. A row then adds the largest windows that fit its places.
#ifndef TFO_CUDA_REPEATS_CUH_
#define TFO_CUDA_REPEATS_CUH_

#include "cuda/array.cuh"
#include "cuda/sort.cuh"

namespace tfo::gpu {

// The least number of places in a small window, and of those in a large one.
inline constexpr int kWindowBits = 4, kWindow = 1 << kWindowBits;
// Level 0 holds the sums of the distinct rows, and the others those of windows.
inline constexpr int kLevels = 3;

struct Repeats {
  const void* values;
  int64_t row_size;
  const int* terms;
  const void* factors;
  const uint64_t* keys;
  const int* count;
  const Places* places;
  void* sums;
  int64_t first_sum[kLevels];
  int first_row_block, first_window_block;
  Dtype dtype;    // Of `values`.
  int16_t lanes;  // The columns that a thread takes.
  int16_t small_window_bits;

  // A window of level + 1 has 2 to this power items of `level`.
  TFO_DEVICE int WindowBits(int level) const {
    return level == 0 ? small_window_bits : kWindowBits;
  }
};

// One thread's sum of N columns. G is how the values are stored, as for Array,
// and must suit their sums too.
template <class G, int N>
class ColumnSum {
 public:
  using T = Compute<G>;

  TFO_DEVICE ColumnSum(const Repeats& repeats, int64_t column)
      : r_(repeats), column_(column) {}

  // Adds the windows of `level` in `span`, or at level 0 the terms at these
  // sorted places. It leaves out `gap`, which lies within `span`.
  TFO_DEVICE void Add(int level, Places span, Places gap) {
    const bool of_terms = level == 0;
    const auto array = of_terms ? ArrayOf<G>(r_.values, r_.dtype)
                                : ArrayOf<G>(Sums(level), Dtype::kFloat32);
    const T* factors = of_terms ? static_cast<const T*>(r_.factors) : nullptr;
    const int* const terms = of_terms ? r_.terms : nullptr;
    const int64_t row_size = r_.row_size;
    const int skipped = gap.end - gap.begin, end = span.end - skipped;
#pragma unroll 1
    for (int first = span.begin; first < end; first += kInFlight) {
      int rows[kInFlight];
      T factor[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const int i = first + k + (first + k < gap.begin ? 0 : skipped);
        const bool exists = first + k < end;
        rows[k] = exists && terms != nullptr ? __ldg(terms + i) : i;
        factor[k] = exists && factors != nullptr ? __ldg(factors + i) : T(1);
      }
      typename Array<G>::template Raw<Lanes<N>> raw[kInFlight] = {};
      // The last first, or the assembler would wait for each load in turn.
#pragma unroll
      for (int k = kInFlight - 1; k >= 0; --k) {
        if (first + k < end)
          raw[k] = array.Fetch(Lanes<N>(), rows[k] * row_size + column_);
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const Pack<T, N> pack = array.Open(Lanes<N>(), raw[k]);
#pragma unroll
        for (int lane = 0; lane < N; ++lane)
          total.at[lane] += factor[k] * pack.at[lane];
      }
    }
  }

  // Adds all the terms of a distinct row, once the windows are summed.
  TFO_DEVICE void AddRow(int64_t rank) {
    Places span = r_.places[rank];
#pragma unroll 1
    for (int level = 0;; ++level) {
      const int bits = r_.WindowBits(level);
      // Those that lie wholly within the span.
      const Places windows{((span.begin - 1) >> bits) + 1, span.end >> bits};
      const bool is_top = level + 1 == kLevels || windows.begin >= windows.end;
      Add(level, span,
          is_top ? Places{}
                 : Places{windows.begin << bits, windows.end << bits});
      if (is_top) return;
      span = windows;
    }
  }

  TFO_DEVICE void Store(int level, int64_t item) const {
    StorePack(total, Sums(level) + item * r_.row_size + column_);
  }

  Pack<T, N> total{};

 private:
  static constexpr int kInFlight = 4;

  TFO_DEVICE T* Sums(int level) const {
    return static_cast<T*>(r_.sums) + r_.first_sum[level];
  }

  const Repeats& r_;
  const int64_t column_;
};

}  // namespace tfo::gpu

#endif  // TFO_CUDA_REPEATS_CUH_
