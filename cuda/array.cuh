// An array in its own dtype, which a kernel sees as numbers of the compute
// type.
//
// A kernel for each combination of dtypes would take many minutes to compile.
// So most share kernels that branch on a dtype. All threads take the same
// branch.
#ifndef TFO_CUDA_ARRAY_CUH_
#define TFO_CUDA_ARRAY_CUH_

#include "cc/rules/rounding.h"
#include "cuda/pack.cuh"

namespace tfo::gpu {

// These stand for an array's type where its dtype is a run-time value.
struct AnyHalf {};   // bfloat16 or float16.
struct AnyFloat {};  // Those or float32.

}  // namespace tfo::gpu

template <>
struct tfo::ComputeTypeOf<tfo::gpu::AnyHalf> : ComputeTypeOf<float> {};
template <>
struct tfo::ComputeTypeOf<tfo::gpu::AnyFloat> : ComputeTypeOf<float> {};

namespace tfo::gpu {

// How one array of one variable is rounded in one step.
struct Rounding {
  bool stochastic;
  uint32_t key;
};

// Of float32 or float64, where nothing is converted or rounded.
template <class Stored, bool = std::is_floating_point_v<Stored>>
struct Array {
  static constexpr int kLeastBytes = sizeof(Stored);

  template <class L>
  using Raw = Pack<Stored, L::kCount>;

  // Starts the load, and does not wait for it.
  template <class L>
  TFO_DEVICE Raw<L> Fetch(L lanes, int64_t i) const {
    return LoadPack(lanes, static_cast<const Stored*>(data) + i);
  }

  template <class L>
  TFO_DEVICE Raw<L> Open(L, const Raw<L>& raw) const {
    return raw;
  }

  // For numbers that the dtype holds exactly.
  template <class L>
  TFO_DEVICE void Store(L lanes, const Raw<L>& pack, int64_t i) const {
    StorePack(lanes, pack, static_cast<Stored*>(data) + i);
  }

  template <class L>
  TFO_DEVICE void RoundAndStore(L lanes, const Raw<L>& pack, int64_t i,
                                Rounding) const {
    Store(lanes, pack, i);
  }

  void* data;
  Dtype dtype;
};

// Of AnyHalf, AnyFloat or bfloat16.
template <class Stored>
struct Array<Stored, false> {
  static constexpr int kLeastBytes = 2;
  static constexpr bool kMayBeWide = std::is_same_v<Stored, AnyFloat>;

  // Neighbours of 16 bits stay two to a word: to part them would be to wait for
  // them.
  template <class L>
  static constexpr int kPerWord = std::is_same_v<L, Lanes<kWide>> ? 2 : 1;
  template <class L>
  using Raw = Pack<uint32_t, L::kCount / (kMayBeWide ? 1 : kPerWord<L>)>;
  template <class L>
  using Numbers = Pack<float, L::kCount>;

  template <class L>
  TFO_DEVICE Raw<L> Fetch(L lanes, int64_t i) const {
    if constexpr (kMayBeWide) {
      if (is_wide())
        return LoadPack(lanes, static_cast<const uint32_t*>(data) + i);
    }
    const uint16_t* from = static_cast<const uint16_t*>(data) + i;
    Raw<L> raw{};
    if constexpr (kPerWord<L> == 2) {
      const auto words = LoadPack<2>(reinterpret_cast<const uint32_t*>(from));
      raw.at[0] = words.at[0];
      raw.at[1] = words.at[1];
    } else {
#pragma unroll
      for (int k = 0; k < L::kCount; ++k) {
        if (k < lanes.used) raw.at[k] = InGlobalMemory(from)[k * lanes.stride];
      }
    }
    return raw;
  }

  template <class L>
  TFO_DEVICE Numbers<L> Open(L, const Raw<L>& raw) const {
    using rounding::BitCast;
    const auto narrow = [&](int k) {
      return raw.at[k / kPerWord<L>] >> (16 * (k % kPerWord<L>));
    };
    if constexpr (kMayBeWide) {
      if (is_wide())
        return ForLanes<L>([&](int k) { return BitCast<float>(raw.at[k]); });
    }
    if (is_bfloat16())
      return ForLanes<L>(
          [&](int k) { return BitCast<float>(narrow(k) << 16); });
    return ForLanes<L>([&](int k) {
      return float(BitCast<__half>(static_cast<uint16_t>(narrow(k))));
    });
  }

  template <class L>
  TFO_DEVICE void Store(L lanes, const Numbers<L>& pack, int64_t i) const {
    using rounding::BitCast;
    uint16_t* const narrow = static_cast<uint16_t*>(data) + i;
    if (is_wide()) {
      StorePack(lanes, pack, static_cast<float*>(data) + i);
    } else if (is_bfloat16()) {
      const auto bits = [&](int k) {
        return static_cast<uint16_t>(BitCast<uint32_t>(pack.at[k]) >> 16);
      };
      StorePack(lanes, ForLanes<L>(bits), narrow);
    } else {
      const auto bits = [&](int k) {
        return BitCast<uint16_t>(__half(pack.at[k]));
      };
      StorePack(lanes, ForLanes<L>(bits), narrow);
    }
  }

  template <class L>
  TFO_DEVICE void RoundAndStore(L lanes, Numbers<L> pack, int64_t i,
                                Rounding how) const {
    const auto noise = [&](int k) {
      return rounding::Noise(how.key, i + k * lanes.stride);
    };
    if (is_bfloat16() && how.stochastic) {
      pack = ForLanes<L>(
          [&](int k) { return rounding::ToBfloat16(pack.at[k], noise(k)); });
    } else if (is_bfloat16()) {
      pack =
          ForLanes<L>([&](int k) { return float(__nv_bfloat16(pack.at[k])); });
    } else if (!is_wide() && how.stochastic) {
      pack = ForLanes<L>(
          [&](int k) { return rounding::ToFloat16(pack.at[k], noise(k)); });
    }
    Store(lanes, pack, i);  // It rounds float16 to the nearest.
  }

  TFO_DEVICE bool is_wide() const {
    return kMayBeWide && dtype == Dtype::kFloat32;
  }
  TFO_DEVICE bool is_bfloat16() const {
    return std::is_same_v<Stored, __nv_bfloat16> || dtype == Dtype::kBfloat16;
  }

  void* data;
  Dtype dtype;
};

// For an array that is only read.
template <class Stored>
TFO_DEVICE Array<Stored> ArrayOf(const void* data, Dtype dtype) {
  return {const_cast<void*>(data), dtype};
}

// Calls body(Stored()) with float or double, or else with `Otherwise`.
template <class Otherwise, class Body>
void WithStored(Dtype dtype, Body body) {
  if (dtype == Dtype::kFloat32) return body(float());
  if (dtype == Dtype::kFloat64) return body(double());
  body(Otherwise());
}

// Whether packs of the widest kind fit an array that starts here.
inline bool IsAligned(const void* pointer, Dtype dtype) {
  if (dtype == ComputeDtype(dtype)) return IsAligned(pointer);
  return reinterpret_cast<uintptr_t>(pointer) % (kWide * sizeof(uint16_t)) == 0;
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_ARRAY_CUH_
