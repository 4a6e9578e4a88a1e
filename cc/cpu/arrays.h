// The arrays of a variable, which hide from the rules how numbers are stored.
//
// A loop is compiled for float, for double, and once for all that has 16 bits
// in it. There a branch on the dtype, which never changes, picks the encoding.
#ifndef TFO_CC_CPU_ARRAYS_H_
#define TFO_CC_CPU_ARRAYS_H_

#include "cc/cpu/encodings.h"
#include "cc/cpu/stretches.h"

namespace tfo {
namespace cpu {
// In place of a type: float32, bfloat16 or float16, as each array says.
struct Mixed;
}  // namespace cpu
template <>
struct DtypeOf<cpu::Mixed> : DtypeIs<Dtype::kFloat32> {};
}  // namespace tfo

namespace tfo::cpu::TFO_ISA {

struct Encoding {
  Dtype dtype;
  bool stochastic = false;
  uint32_t key = 0;  // Of the noise.
};

// Store returns the value that it left, and so does a later Load. Load also
// asks for the number that lies `ahead` of the one that it reads.
template <class Stored, bool kIsState = false>
class Array {
 public:
  Array() = default;
  Array(const void* data, Encoding) { PointTo(data); }

  void PointTo(const void* data) {
    data_ = static_cast<Stored*>(const_cast<void*>(data));
  }
  bool present() const { return data_ != nullptr; }
  const void* Address(const void* start, int64_t i) const {
    return static_cast<const Stored*>(start) + i;
  }

  template <class V>
  V Load(int64_t i, int64_t ahead = 0) const {
    if constexpr (std::is_same_v<V, Pack<Compute<Stored>>>) {
      __builtin_prefetch(data_ + i + ahead);
    }
    return TFO_ISA::Load<V>(data_ + i);
  }
  template <class V>
  V Store(V x, int64_t i) const {
    TFO_ISA::Store(x, data_ + i);
    return x;
  }
  // Calls body(pointer), with the pointer's real type.
  template <class Body>
  auto Typed(Body body) const {
    return body(data_);
  }

 private:
  Stored* data_ = nullptr;
};

// State is float32, or bfloat16 that is rounded stochastically.
template <bool kIsState>
class Array<Mixed, kIsState> {
 public:
  Array() = default;
  Array(const void* data, Encoding encoding) : encoding_(encoding) {
    PointTo(data);
  }

  void PointTo(const void* data) { data_ = const_cast<void*>(data); }
  bool present() const { return data_ != nullptr; }
  const void* Address(const void* start, int64_t i) const {
    const int64_t bytes = encoding_.dtype == Dtype::kFloat32 ? 4 : 2;
    return static_cast<const char*>(start) + i * bytes;
  }

  // Arithmetic limits these loops, so they do not prefetch.
  template <class V>
  V Load(int64_t i, int64_t /*ahead*/ = 0) const {
    return Typed([=](auto* data) { return Decode<V>(data + i); });
  }

  template <class V>
  V Store(V x, int64_t i) const {
    return Typed([&](auto* data) {
      using Stored = std::remove_pointer_t<decltype(data)>;
      if constexpr (std::is_same_v<Stored, float>) {
        Encode(x, data + i);
        return x;
      } else if (kIsState || encoding_.stochastic) {
        return EncodeStochastically(x, data, i, encoding_.key);
      } else {
        Encode(x, data + i);
        return Decode<V>(data + i);
      }
    });
  }

  template <class Body>
  auto Typed(Body body) const {
    if (encoding_.dtype == Dtype::kFloat32) {
      return body(static_cast<float*>(data_));
    }
    if constexpr (!kIsState) {
      if (encoding_.dtype == Dtype::kFloat16) {
        return body(static_cast<Eigen::half*>(data_));
      }
    }
    return body(static_cast<Eigen::bfloat16*>(data_));
  }

 private:
  void* data_ = nullptr;
  Encoding encoding_{};
};

template <class AnyArray>
void PrefetchRow(const AnyArray& array, int64_t offset, int64_t size) {
  array.Typed([=](auto* data) { cpu::PrefetchRow(data + offset, size); });
}
using cpu::PrefetchRow;

// Calls body(pointer), whose type points to float, double or Mixed.
template <class Body>
void WithStorage(Dtype dtype, bool bfloat16_state, Body body) {
  if (dtype == Dtype::kFloat64) return body(static_cast<double*>(nullptr));
  if (dtype == Dtype::kFloat32 && !bfloat16_state) {
    return body(static_cast<float*>(nullptr));
  }
  body(static_cast<Mixed*>(nullptr));
}

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_ARRAYS_H_
