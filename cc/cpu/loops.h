// The inner loops. A body is called as body(V(), i): with V a Pack for whole
// vectors and for a half one, then with V a number for the rest. With
// kInPairs, V is a PackPair first.
#ifndef TFO_CC_CPU_LOOPS_H_
#define TFO_CC_CPU_LOOPS_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>

#include "cc/cpu/pack_pair.h"

// For a function that holds inner loops: everything that it calls is inlined,
// so that pointers and coefficients stay in registers.
#define TFO_KERNEL __attribute__((flatten, noinline))

namespace tfo::cpu::TFO_ISA {

template <class T, bool kInPairs = false, class Body>
void ForEach(int64_t size, Body body) {
  constexpr int kLanes = Pack<T>::kLanes;
  int64_t i = 0;
  if constexpr (kInPairs) {
    for (; i + 2 * kLanes <= size; i += 2 * kLanes) body(PackPair(), i);
  }
  for (; i + kLanes <= size; i += kLanes) body(Pack<T>(), i);
  if (kHasHalf<T> && i + kLanes / 2 <= size) {
    body(HalfPack<T>(), i);
    i += kLanes / 2;
  }
  for (; i < size; ++i) body(T(), i);
}

// The items first, first + gap and so on. Their number is a constant, so that a
// loop can take them side by side.
template <int kCount>
struct Bundle {
  int64_t first, gap;

  static constexpr std::make_integer_sequence<int, kCount> kEach{};
  int64_t operator[](int k) const { return first + k * gap; }
};

// Calls body(bundle) for bundles that cover [0, size). A bundle's items lie as
// far apart as they can.
template <int kCount = 4, class Body>
void InBundles(int64_t size, Body body) {
  const int64_t bundles = size / kCount;
  for (int64_t i = 0; i < bundles; ++i) body(Bundle<kCount>{i, bundles});
  for (int64_t i = bundles * kCount; i < size; ++i) body(Bundle<1>{i, 0});
}

template <int... k, class Body>
auto ArrayOf(std::integer_sequence<int, k...>, Body body) {
  return std::array{body(k)...};
}

template <class V, size_t N>
V Total(const std::array<V, N>& terms) {
  return std::apply([](auto... term) { return (term + ...); }, terms);
}

// The sums of the values in the array that the body returns. Each lane adds a
// few dozen terms in T and the rest is in double, so the error does not grow
// with `size`.
template <class T, bool kInPairs = false, class Body>
auto SumEach(int64_t size, Body body) {
  constexpr int N = std::tuple_size_v<decltype(body(T(), 0))>;
  constexpr std::make_integer_sequence<int, N> each;
  constexpr int kLanes = Pack<T>::kLanes;
  constexpr int64_t kBlock = 64 * kLanes;
  const int64_t whole = size / kLanes * kLanes;
  std::array<double, N> totals{};
  int64_t i = 0;
  while (i < whole) {
    const int64_t end = std::min(i + kBlock, whole);
    auto sums = ArrayOf(each, [](int) { return Pack<T>(0); });
    if constexpr (kInPairs) {
      for (; i + kLanes < end; i += 2 * kLanes) {
        const auto terms = body(PackPair(), i);
        sums = ArrayOf(each, [&](int k) {
          return sums[k] + terms[k].low + terms[k].high;
        });
      }
    }
    for (; i < end; i += kLanes) {
      const auto terms = body(Pack<T>(), i);
      sums = ArrayOf(each, [&](int k) { return sums[k] + terms[k]; });
    }
    totals =
        ArrayOf(each, [&](int k) { return totals[k] + sums[k].SumOfLanes(); });
  }
  if (kHasHalf<T> && i + kLanes / 2 <= size) {
    const auto terms = body(HalfPack<T>(), i);
    totals =
        ArrayOf(each, [&](int k) { return totals[k] + terms[k].SumOfLanes(); });
    i += kLanes / 2;
  }
  for (; i < size; ++i) {
    const auto terms = body(T(), i);
    totals = ArrayOf(each, [&](int k) { return totals[k] + terms[k]; });
  }
  return totals;
}

template <class T, class Body>
double Sum(int64_t size, Body body) {
  return SumEach<T>(size, [&](auto lanes, int64_t i) {
    return std::array{body(lanes, i)};
  })[0];
}

// Of all the values in the arrays that the body returns. Finite even if the
// squares overflow T, as the values that most need clipping do. The body may be
// called twice.
template <class T, class Body>
double SumSquares(int64_t size, Body body) {
  double sum = Sum<T>(size, [&](auto lanes, int64_t i) {
    return std::apply([](auto... x) { return ((x * x) + ...); },
                      body(lanes, i));
  });
  if (std::isinf(sum)) {
    sum = 0;
    for (int64_t i = 0; i < size; ++i) {
      for (const double x : body(T(), i)) sum += x * x;
    }
  }
  return sum;
}

// How far to prefetch in an array that is read from end to end. The
// processor's own prefetching stops at every page.
inline constexpr int64_t kBytesAhead = 1024;

inline void PrefetchAhead(const void* at) {
  __builtin_prefetch(static_cast<const char*>(at) + kBytesAhead);
}

// A long array is read in four streams, as one does not keep the memory busy.
template <class Stored>
double SumOfSquares(const Stored* values, int64_t size) {
  constexpr int64_t kPiece = 1024;
  const auto read = [=](auto pieces, int64_t count) {
    return SumSquares<Compute<Stored>>(count, [=](auto lanes, int64_t i) {
      return ArrayOf(pieces.kEach, [&](int k) {
        const Stored* from = values + pieces[k] * kPiece + i;
        if (pieces.kEach.size() > 1) PrefetchAhead(from);
        return Load<decltype(lanes)>(from);
      });
    });
  };
  double sum = read(Bundle<1>{size / kPiece, 0}, size % kPiece);
  InBundles(size / kPiece, [&](auto pieces) { sum += read(pieces, kPiece); });
  return sum;
}

// A struct of constants, as numbers and as Packs.
template <template <class> class Struct, class T>
class Constants {
 public:
  explicit Constants(const Struct<double>& exact)
      : numbers_(MapFields<T>(exact, [](double x) { return T(x); })),
        packs_(Broadcast<Pack<T>>()),
        halves_(Broadcast<HalfPack<T>>()),
        pairs_(Broadcast<PackPair>()) {}

  const Struct<T>& For(T) const { return numbers_; }
  const Struct<PackPair>& For(PackPair) const { return pairs_; }
  template <int kLanes>
  const Struct<Pack<T, kLanes>>& For(Pack<T, kLanes>) const {
    if constexpr (kLanes == Pack<T>::kLanes) {
      return packs_;
    } else {
      return halves_;
    }
  }

 private:
  template <class V>
  Struct<V> Broadcast() const {
    return MapFields<V>(numbers_, [](T x) { return V(x); });
  }

  Struct<T> numbers_;
  Struct<Pack<T>> packs_;
  Struct<HalfPack<T>> halves_;
  Struct<PackPair> pairs_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_LOOPS_H_
