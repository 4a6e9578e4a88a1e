// A factored rule's averages for a stack of small matrices. A tile for each
// would cost far more than its elements, so vectors run through a batch of
// them.
#ifndef TFO_CC_CPU_SMALL_MATRICES_H_
#define TFO_CC_CPU_SMALL_MATRICES_H_

#include "cc/cpu/flat_factors.h"

namespace tfo::cpu::TFO_ISA {

// Whole matrices that follow each other in the variable and in its gradient.
template <class Rule, class T>
class SmallMatrices {
 public:
  using Coefficients = Constants<Rule::template Coefficients, T>;

  SmallMatrices(const Coefficients& coefficients, const Variable& variable,
                const Stretch& stretch)
      : c_(coefficients),
        height_(variable.height),
        width_(variable.width),
        count_(stretch.size / (height_ * width_)),
        line_averages_(static_cast<T*>(variable.slots[Rule::kRow]) +
                       stretch.offset / width_),
        column_averages_(static_cast<T*>(variable.slots[Rule::kColumn]) +
                         stretch.offset / height_) {}

  TFO_KERNEL void AddSquares(const Flat<T>& squares) const {
    alignas(Pack<T>) Flat<T> sums;
    Advance(line_averages_, Sums(squares, count_ * height_, width_, 1, sums),
            count_ * height_, width_);
    Advance(column_averages_, Sums(squares, count_, height_, width_, sums),
            count_ * width_, height_);
  }

  TFO_KERNEL void Factors(FlatFactors<Rule, T>& factors) const {
    alignas(Pack<T>) Flat<T> lines, compact, repeated;
    std::copy_n(line_averages_, count_ * height_, lines);
    const T* totals = Repeated(Sums(lines, count_, height_, 1, compact), count_,
                               height_, 1, repeated);
    const T share = 1.0 / height_;
    T* to = width_ == 1 ? factors.rows : compact;
    ForEach<T>(count_ * height_, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      const V mean = Load<V>(totals + i) * V(share);
      Store(Rule::RowFactor(c_.For(lanes), Load<V>(lines + i), mean), to + i);
    });
    Repeated(to, count_ * height_, width_, 1, factors.rows);
    const T* columns = column_averages_;
    to = height_ == 1 ? factors.columns : compact;
    ForEach<T>(count_ * width_, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      Store(Rule::ColumnFactor(c_.For(lanes), Load<V>(columns + i)), to + i);
    });
    Repeated(to, count_, height_, width_, factors.columns);
  }

 private:
  void Advance(T* averages, const T* sums, int64_t count, int64_t terms) const {
    const T share = 1.0 / terms;
    ForEach<T>(count, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      Store(Rule::Average(c_.For(lanes), Load<V>(averages + i),
                          Load<V>(sums + i) * V(share)),
            averages + i);
    });
  }

  const Coefficients& c_;
  const int64_t height_, width_, count_;
  T* const line_averages_;
  T* const column_averages_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_SMALL_MATRICES_H_
