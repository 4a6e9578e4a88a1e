// One grid over many variables: who takes what.
#ifndef TFO_CUDA_GRID_CUH_
#define TFO_CUDA_GRID_CUH_

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>
#include <stdexcept>

#include "cuda/backend.h"

namespace tfo::gpu {

inline constexpr int kThreads = 256;  // In every block.
inline constexpr int kWarpSize = 32;
inline constexpr int kWarps = kThreads / kWarpSize;
inline constexpr unsigned kWholeWarp = 0xffffffff;

// Asking for two blocks on a multiprocessor lets the compiler use all the
// registers that it wants. Left to choose, it fits twice as many blocks, and
// spills in all but the simplest kernels.
#define TFO_KERNEL __global__ void __launch_bounds__(kThreads, 2)
#define TFO_LEAN_KERNEL __global__ void __launch_bounds__(kThreads)
#define TFO_DEVICE __device__ __forceinline__

TFO_FORMULA constexpr int64_t CeilDiv(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}
TFO_FORMULA constexpr int64_t Least(int64_t a, int64_t b) {
  return a < b ? a : b;
}
// To a multiple, with no division.
template <class Integer>
TFO_FORMULA constexpr Integer RoundDown(Integer x, int power_of_two) {
  return x & -static_cast<Integer>(power_of_two);
}

// Gives each variable in turn a range of blocks, warps or indices.
class Ranges {
 public:
  // Returns the range's start.
  int Add(int64_t count) {
    if (count > kLimit - total_) {
      throw std::length_error(
          "The call is too large for a GPU, which takes at most 2^31 - 256 "
          "indices, bags, matrices or blocks. Split its variables over several "
          "calls");
    }
    const int first = total_;
    total_ += static_cast<int>(count);
    return first;
  }
  int total() const { return total_; }

  // For a count that a kernel keeps in an int.
  static void CheckFits(int64_t count) { Ranges().Add(count); }

 private:
  // A thread's number in the last block must fit too.
  static constexpr int kLimit =
      std::numeric_limits<int>::max() - (kThreads - 1);
  int total_ = 0;
};

// An entry for each variable, on the device.
template <class Entry>
struct Table {
  Entry* entries;
  int size;

  TFO_DEVICE const Entry& operator[](int i) const { return entries[i]; }

  // The entry whose range holds `unit`, where `start(entry)` came from Ranges.
  template <class Start>
  TFO_DEVICE int Find(int unit, Start start) const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (start(entries[middle]) <= unit) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

TFO_DEVICE int ThreadInGrid() { return blockIdx.x * kThreads + threadIdx.x; }
TFO_DEVICE int WarpInGrid() {
  return blockIdx.x * kWarps + threadIdx.x / kWarpSize;
}
TFO_DEVICE int LaneInWarp() { return threadIdx.x % kWarpSize; }

// Calls body(lane) in the whole warp, for each lane that is `chosen`.
template <class Body>
TFO_DEVICE void ForEachChosen(bool chosen, Body body) {
  unsigned lanes = __ballot_sync(kWholeWarp, chosen);
  while (lanes != 0) {
    body(__ffs(lanes) - 1);
    lanes &= lanes - 1;  // Drops the lowest.
  }
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_GRID_CUH_
