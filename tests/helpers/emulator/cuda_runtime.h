// As much of CUDA as the kernels use, on the host. It has no way to allocate or
// to wait for the device, so a kernel file that did either would not compile.
#ifndef TFO_TESTS_EMULATOR_CUDA_RUNTIME_H_
#define TFO_TESTS_EMULATOR_CUDA_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define CUDART_VERSION 12010
#define __CUDA_ARCH_LIST__ 750
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(condition)
// One block runs at a time.
#define __shared__ static

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};

extern dim3 threadIdx, blockIdx, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor
};
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulator {

extern int64_t sorts;

cudaError_t Launch(const cudaLaunchConfig_t& config,
                   const std::function<void()>& thread);
// Counts work that is not one of our kernels as a launch.
cudaError_t Enqueue(cudaStream_t stream, const std::function<void()>& work);
// Waits for the whole warp, and returns what each lane gave.
const uint64_t* Exchange(unsigned mask, uint64_t value);
// Waits for the whole block, and returns whether any thread gave true.
bool Barrier(bool value);

}  // namespace emulator

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config,
                               void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 32764);
  return emulator::Launch(*config, [&] { kernel(arguments...); });
}

inline void __syncthreads() { emulator::Barrier(false); }
inline void __syncwarp() { emulator::Exchange(0xffffffff, 0); }
inline int __syncthreads_or(int value) { return emulator::Barrier(value); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, emulator::Exchange(mask, bits) + lane % 32, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, threadIdx.x ^ lanes);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const uint64_t* votes = emulator::Exchange(mask, vote != 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

template <class T>
T __ldg(const T* at) {
  return *at;
}
template <class T>
T __ldcg(const T* at) {
  return *at;
}
inline void __threadfence() {}
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int atomicAdd(int* at, int x) { return (*at += x) - x; }
inline unsigned long long atomicExch(unsigned long long* at,
                                     unsigned long long x) {
  return __atomic_exchange_n(at, x, __ATOMIC_RELAXED);
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes,
                                   cudaStream_t stream) {
  return emulator::Enqueue(stream, [&] { std::memset(to, byte, bytes); });
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                   cudaMemcpyKind, cudaStream_t stream) {
  return emulator::Enqueue(stream, [&] { std::memcpy(to, from, bytes); });
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) {
  return "invalid argument";
}

inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

inline cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute,
                                          int /*device*/) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? 7 : 5;
  return cudaSuccess;
}

#endif  // TFO_TESTS_EMULATOR_CUDA_RUNTIME_H_
