// A factored rule's factors, spelled out for each element of a flat array.
#ifndef TFO_CC_CPU_FLAT_FACTORS_H_
#define TFO_CC_CPU_FLAT_FACTORS_H_

#include "cc/cpu/short_axes.h"
#include "cc/cpu/tiling.h"

namespace tfo::cpu::TFO_ISA {

// A number for each element of a batch, or of a tile of short lines.
template <class T>
using Flat = Padded<T, kBatchElements>;

// Each function takes the `size` elements that `streams` is at. `first` is
// where they start in the flat array.
template <class Rule, class T>
struct FlatFactors {
  template <class Streams>
  double SumOfSquaredUpdates(const Streams& streams, int64_t size,
                             int64_t first) const {
    return SumSquares<T>(size, [&](auto lanes, int64_t i) {
      return std::array{Update(streams.At(lanes, i).Gradient(), first + i)};
    });
  }

  template <class Coefficients, class Streams>
  void Move(const Coefficients& c, const Streams& streams, int64_t size,
            int64_t first) const {
    ForEach<T>(size, [&](auto lanes, int64_t i) {
      const auto element = streams.At(lanes, i);
      Rule::Move(c.For(lanes), Update(element.Gradient(), first + i), element);
    });
  }

  alignas(Pack<T>) Flat<T> rows, columns;

 private:
  template <class V>
  V Update(V gradient, int64_t i) const {
    return Rule::FactoredUpdate(gradient, Load<V>(rows + i),
                                Load<V>(columns + i));
  }
};

template <class Streams, class T>
void SquareGradients(const Streams& streams, int64_t size, T* squares) {
  ForEach<T>(size, [&](auto lanes, int64_t i) {
    const auto g = streams.At(lanes, i).Gradient();
    Store(g * g, squares + i);
  });
}

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_FLAT_FACTORS_H_
