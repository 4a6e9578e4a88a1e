// The inner loops. A body is called as body(V(), i): with V a Pack for whole
// vectors, then with V a number for the rest.
#ifndef TFO_CC_CPU_LOOPS_H_
#define TFO_CC_CPU_LOOPS_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "cc/cpu/pack.h"

// For a function that holds inner loops: everything that it calls is inlined,
// so that pointers and coefficients stay in registers.
#define TFO_KERNEL __attribute__((flatten, noinline))

namespace tfo::cpu::TFO_ISA {

template <class T, class Body>
void ForEach(int64_t size, Body body) {
  constexpr int kLanes = Pack<T>::kLanes;
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(Pack<T>(), i);
  for (; i < size; ++i) body(T(), i);
}

// The sums of the N values that the body returns. Each lane adds a few dozen
// terms in T and the rest is in double, so the error does not grow with `size`.
template <class T, int N, class Body>
std::array<double, N> SumEach(int64_t size, Body body) {
  constexpr int kLanes = Pack<T>::kLanes;
  constexpr int64_t kBlock = 64 * kLanes;
  const int64_t whole = size / kLanes * kLanes;
  std::array<double, N> totals{};
  int64_t i = 0;
  while (i < whole) {
    std::array<Pack<T>, N> sums;
    sums.fill(Pack<T>(0));
    for (const int64_t end = std::min(i + kBlock, whole); i < end;
         i += kLanes) {
      const auto terms = body(Pack<T>(), i);
      for (int k = 0; k < N; ++k) sums[k] = sums[k] + terms[k];
    }
    for (int k = 0; k < N; ++k) totals[k] += sums[k].SumOfLanes();
  }
  for (; i < size; ++i) {
    const auto terms = body(T(), i);
    for (int k = 0; k < N; ++k) totals[k] += terms[k];
  }
  return totals;
}

template <class T, class Body>
double Sum(int64_t size, Body body) {
  return SumEach<T, 1>(size, [&](auto lanes, int64_t i) {
    return std::array{body(lanes, i)};
  })[0];
}

// Finite even if the squares overflow T, as the values that most need clipping
// do. The body may be called twice.
template <class T, class Body>
double SumSquares(int64_t size, Body body) {
  double sum = Sum<T>(size, [&](auto lanes, int64_t i) {
    const auto x = body(lanes, i);
    return x * x;
  });
  if (std::isinf(sum)) {
    sum = 0;
    for (int64_t i = 0; i < size; ++i) {
      const double x = body(T(), i);
      sum += x * x;
    }
  }
  return sum;
}

template <class Stored>
double SumOfSquares(const Stored* values, int64_t size) {
  // One stream alone does not keep the memory busy unless it is prefetched.
  constexpr int64_t kAhead = 1024 / sizeof(Stored);
  return SumSquares<Compute<Stored>>(size, [=](auto lanes, int64_t i) {
    if (i + kAhead < size) __builtin_prefetch(values + i + kAhead);
    return Load<decltype(lanes)>(values + i);
  });
}

// A struct of constants, as numbers and as Packs.
template <template <class> class Struct, class T>
class Constants {
 public:
  explicit Constants(const Struct<double>& exact)
      : numbers_(MapFields<T>(exact, [](double x) { return T(x); })),
        packs_(MapFields<Pack<T>>(numbers_, [](T x) { return Pack<T>(x); })) {}

  const Struct<T>& For(T) const { return numbers_; }
  const Struct<Pack<T>>& For(Pack<T>) const { return packs_; }

 private:
  Struct<T> numbers_;
  Struct<Pack<T>> packs_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_LOOPS_H_
