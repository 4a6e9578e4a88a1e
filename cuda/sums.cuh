// Sums over threads in a fixed order, so that every run gives the same bits.
#ifndef TFO_CUDA_SUMS_CUH_
#define TFO_CUDA_SUMS_CUH_

#include <cfloat>

#include "cuda/pack.cuh"

namespace tfo::gpu {

// Over the lanes whose numbers differ only in the bits from `low` up to, but
// not including, `high`. The whole warp must call it.
template <class T>
TFO_DEVICE T WarpSum(T x, int low = 1, int high = kWarpSize) {
#pragma unroll
  for (int bit = 1; bit < kWarpSize; bit *= 2) {
    if (bit >= low && bit < high) x += __shfl_xor_sync(kWholeWarp, x, bit);
  }
  return x;
}

// Over each `size` neighbouring threads, where that is a power of two. The
// whole block must call it. A team's loads before it precede its stores after
// it.
template <class T>
TFO_DEVICE T TeamSum(T x, int size) {
  __shared__ T warp_sums[kWarps];
  x = WarpSum(x, 1, size);
  if (size <= kWarpSize) {
    __syncwarp();
    return x;
  }
  __syncthreads();  // An earlier call may still be reading.
  if (LaneInWarp() == 0) warp_sums[threadIdx.x / kWarpSize] = x;
  __syncthreads();
  const T* const parts = warp_sums + RoundDown(threadIdx.x, size) / kWarpSize;
  T sum = 0;
#pragma unroll 1
  for (int k = 0; k < size / kWarpSize; ++k) sum += parts[k];
  return sum;
}

// The whole block must call it, and every thread gets the sum.
TFO_DEVICE double BlockSum(double x) {
  __shared__ double warp_sums[kWarps];
  x = WarpSum(x);
  __syncthreads();  // An earlier call may still be reading.
  if (LaneInWarp() == 0) warp_sums[threadIdx.x / kWarpSize] = x;
  __syncthreads();
  double sum = 0;
  for (const double part : warp_sums) sum += part;
  return sum;
}

// Of an array, by the whole block. Other blocks of the grid may have written
// it.
TFO_DEVICE double BlockSum(const double* values, int count) {
  double sum = 0;
  for (int i = threadIdx.x; i < count; i += kThreads) sum += __ldcg(values + i);
  return BlockSum(sum);
}

// Finite even if the squares overflow float32, as the values that most need
// clipping do. Most GPUs are too slow in float64 to use it throughout.
template <class Stored, int N>
TFO_DEVICE double SumOfSquares(const Pack<Stored, N>& pack) {
  using T = Compute<Stored>;
  T sum = 0;
#pragma unroll
  for (int lane = 0; lane < N; ++lane)
    sum += T(pack.at[lane]) * T(pack.at[lane]);
  if (std::is_same_v<T, double> || sum <= FLT_MAX) return sum;
  double wide = 0;
#pragma unroll
  for (int lane = 0; lane < N; ++lane)
    wide += double{T(pack.at[lane])} * T(pack.at[lane]);
  return wide;
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_SUMS_CUH_
