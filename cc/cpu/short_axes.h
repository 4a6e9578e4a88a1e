// Sums along a short axis, and their inverse, so that all other work on such an
// array is one flat loop. Both move whole vectors even where an axis ends
// sooner: what they write too much, the next vector overwrites.
#ifndef TFO_CC_CPU_SHORT_AXES_H_
#define TFO_CC_CPU_SHORT_AXES_H_

#include <utility>

#include "cc/cpu/loops.h"

namespace tfo::cpu::TFO_ISA {

// An array for Sums and Repeated, with room for their last vectors.
template <class T, int64_t kSize>
using Padded = T[kSize + 2 * Pack<T>::kLanes];

// Lane i of the result is lane source(i) of `a` and `b` laid end to end.
template <class V, class Source, int... i>
V Shuffled(V a, V b, Source source, std::integer_sequence<int, i...>) {
  const auto lane = [&](int k) {
    return k < V::kLanes ? a.raw[k] : b.raw[k - V::kLanes];
  };
  return V::Of(typename V::Packet{lane(source(i))...});
}
template <class V, class Source>
V Shuffled(V a, V b, Source source) {
  return Shuffled(a, b, source, std::make_integer_sequence<int, V::kLanes>());
}

// Cuts kCount vectors, from vector(first) on, into blocks of kCount lanes. Lane
// k of each block of the result is the sum of that block in the k-th vector.
template <int kCount, class Vector>
auto SumsOfLanes(Vector vector, int first = 0) {
  if constexpr (kCount == 1) {
    return vector(first);
  } else {
    constexpr int kHalf = kCount / 2, kLanes = decltype(vector(0))::kLanes;
    const auto a = SumsOfLanes<kHalf>(vector, first);
    const auto b = SumsOfLanes<kHalf>(vector, first + kHalf);
    const auto blend = [](int i) { return i & kHalf ? i + kLanes : i; };
    const auto others = Shuffled(b, a, blend);
    return Shuffled(a, b, blend) +
           Shuffled(others, others, [](int i) { return i ^ kHalf; });
  }
}

// Where the last vector of a line starts.
template <class V>
int64_t LastVector(int64_t width) {
  return (width - 1) / V::kLanes * V::kLanes;
}

// Calls body(V()) with the narrowest Pack that holds `size`, or the widest.
template <class T, class Body>
void WithPackFor(int64_t size, Body body) {
  if (kHasHalf<T> && size <= HalfPack<T>::kLanes) return body(HalfPack<T>());
  body(Pack<T>());
}

// This and RepeatTwice take half the time of the general loops.
template <class T>
void SumPairs(const T* from, int64_t pairs, T* to) {
  using V = Pack<T>;
  for (int64_t i = 0; i < pairs; i += V::kLanes) {
    const V mixed = SumsOfLanes<2>(
        [=](int k) { return Load<V>(from + 2 * i + k * V::kLanes); });
    const auto sorted = [](int k) {
      return 2 * k % V::kLanes + 2 * k / V::kLanes;
    };
    Store(Shuffled(mixed, mixed, sorted), to + i);
  }
}

template <class T>
void SumLines(const T* from, int64_t lines, int64_t width, T* to) {
  using V = Pack<T>;
  const int64_t last = LastVector<V>(width);
  T left[V::kLanes];
  for (int k = 0; k < V::kLanes; ++k) left[k] = width - last - k;
  const V inside = IsPositive(Load<V>(left));
  const auto sum_all = [&](int64_t whole) {
    // A vector whose lanes add up to the line's sum.
    const auto folded = [&](int64_t line) {
      const T* terms = from + line * width;
      V sum = Select(inside, Load<V>(terms + whole), V(0));
      for (int64_t j = 0; j < whole; j += V::kLanes) {
        sum = sum + Load<V>(terms + j);
      }
      return sum;
    };
    int64_t i = 0;
    for (; i + V::kLanes <= lines; i += V::kLanes) {
      Store(SumsOfLanes<V::kLanes>([&](int k) { return folded(i + k); }),
            to + i);
    }
    for (; i < lines; ++i) to[i] = folded(i).SumOfLanes();
  };
  // The constant rids the usual case of a loop.
  last == 0 ? sum_all(0) : sum_all(last);
}

// From [outer][count][inner] to [outer][inner]. Both this and its inverse
// return `from` if `count` is 1.
template <class T>
TFO_KERNEL const T* Sums(const T* from, int64_t outer, int64_t count,
                         int64_t inner, T* to) {
  if (count == 1) return from;
  if (inner == 1) {
    count == 2 ? SumPairs(from, outer, to) : SumLines(from, outer, count, to);
    return to;
  }
  WithPackFor<T>(inner, [=](auto lanes) {
    using V = decltype(lanes);
    for (int64_t i = 0; i < outer; ++i) {
      for (int64_t j = 0; j < inner; j += V::kLanes) {
        const T* terms = from + i * count * inner + j;
        V sum = Load<V>(terms);
        for (int64_t k = 1; k < count; ++k) {
          sum = sum + Load<V>(terms + k * inner);
        }
        Store(sum, to + i * inner + j);
      }
    }
  });
  return to;
}

template <class T>
void RepeatTwice(const T* from, int64_t size, T* to) {
  using V = Pack<T>;
  for (int64_t i = 0; i < size; i += V::kLanes) {
    const V x = Load<V>(from + i);
    Store(Shuffled(x, x, [](int k) { return k / 2; }), to + 2 * i);
    Store(Shuffled(x, x, [](int k) { return (k + V::kLanes) / 2; }),
          to + 2 * i + V::kLanes);
  }
}

template <class T>
TFO_KERNEL const T* Repeated(const T* from, int64_t outer, int64_t count,
                             int64_t inner, T* to) {
  if (count == 1) return from;
  if (count == 2 && inner == 1) {
    RepeatTwice(from, outer, to);
    return to;
  }
  const int64_t width = inner == 1 ? count : inner;
  WithPackFor<T>(width, [=](auto lanes) {
    using V = decltype(lanes);
    // The lines' last vectors go first, as they reach into the next line.
    for (int64_t j = LastVector<V>(width); j >= 0; j -= V::kLanes) {
      T* copy = to + j;
      if (inner == 1) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < outer; ++i, copy += width) {
          Store(V(from[i]), copy);
        }
        continue;
      }
      for (int64_t i = 0; i < outer; ++i) {
        const V x = Load<V>(from + i * width + j);
        for (int64_t k = 0; k < count; ++k, copy += width) Store(x, copy);
      }
    }
  });
  return to;
}

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_SHORT_AXES_H_
