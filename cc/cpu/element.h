// The element and the row that the rules read and write, over arrays in memory.
#ifndef TFO_CC_CPU_ELEMENT_H_
#define TFO_CC_CPU_ELEMENT_H_

#include "cc/cpu/arrays.h"
#include "cc/cpu/coefficients.h"
#include "cc/cpu/loops.h"

namespace tfo::cpu::TFO_ISA {

// Sparse rows are summed in the dtype of the arithmetic.
inline Dtype DtypeOfRows(const call::Apply& call) {
  return call.mode == Mode::kDense ? call.gradient_dtype
                                   : ComputeDtype(call.dtype);
}

// One variable's arrays and scalars. A task keeps its own copy. G is how the
// gradient is stored.
template <class Rule, class Stored, bool kRowwise = false, class G = Stored>
class Streams {
 public:
  using T = Compute<Stored>;

  // Number `i` of the current stretch, and the following ones if V is a Pack.
  template <class V>
  struct Element {
    const Streams& s;
    int64_t i;

    V Weight() const {
      return s.weights_.template Load<V>(s.offset_ + i, s.state_ahead_);
    }
    void SetWeight(V x) const { s.weights_.Store(x, s.offset_ + i); }
    V Slot(int k) const {
      if (IsOfRow(k)) return V(s.row_values_[k]);
      return s.slots_[k].template Load<V>(s.offset_ + i, s.state_ahead_);
    }
    V SetSlot(int k, V x) const { return s.slots_[k].Store(x, s.offset_ + i); }
    bool Has(int k) const { return s.Has(k); }
    static constexpr bool Rowwise() { return kRowwise; }
    V WeightDecay() const { return V(s.weight_decay_); }
    V Scale() const { return V(s.scale_); }
    V Gradient() const {
      if (!s.gradient_.present()) return V(0);
      return ConditionGradient(
          s.gradient_.template Load<V>(i, s.gradient_ahead_),
          V(s.gradient_scale_), V(-s.clip_value_), V(s.clip_value_));
    }
  };

  struct Row {
    Streams& s;
    int64_t id;

    T Slot(int k) const { return s.row_values_[k]; }
    T SetSlot(int k, T x) const {
      return s.row_slots_[k][id] = s.row_values_[k] = x;
    }
    bool Has(int k) const { return s.Has(k); }
  };

  Streams(const call::Apply& call, int index, const Rows& rows, double scale)
      : rows_(rows),
        state_ahead_(call.mode == Mode::kLazy ? 0 : kAhead),
        gradient_ahead_(call.mode == Mode::kDense ? kAhead : 0),
        gradient_(nullptr, {DtypeOfRows(call)}),
        gradient_scale_(call.scalars.gradient_scale[index]),
        clip_value_(ClipLimit(*call.scalars.clip_value)),
        weight_decay_(call.scalars.weight_decay[index]),
        scale_(scale) {
    const Variable& variable = call.variables[index];
    const auto key = [&](int stream) {
      return rounding::Key(*call.scalars.step, variable.position, stream);
    };
    weights_ = {
        variable.weights,
        {call.dtype, call.stochastic_rounding, key(rounding::kWeights)}};
    const Dtype state =
        call.bfloat16_state ? Dtype::kBfloat16 : ComputeDtype(call.dtype);
#pragma GCC unroll 4
    for (int k = 0; k < kSlots; ++k) {
      slots_[k] = {variable.slots[k],
                   {state, true, key(rounding::kFirstSlot + k)}};
      row_slots_[k] = static_cast<T*>(variable.slots[k]);
    }
  }

  void MoveTo(const Stretch& stretch) {
    MoveTo(stretch.offset,
           stretch.listed()
               ? gradient_.Address(rows_.gradients[stretch.row], stretch.column)
               : nullptr);
  }
  void MoveTo(int64_t offset, const void* gradient) {
    offset_ = offset;
    gradient_.PointTo(gradient);
  }
  // Its second moments are those of the elements from now on.
  Row MoveToRow(int64_t id) {
#pragma GCC unroll 4
    for (int k = 0; k < kSlots; ++k) {
      if (IsOfRow(k) && Has(k)) row_values_[k] = row_slots_[k][id];
    }
    return {*this, id};
  }

  template <class V>
  Element<V> At(V, int64_t i) const {
    return {*this, i};
  }

  double SumOfSquaredWeights(int64_t offset, int64_t size) const {
    return weights_.Typed(
        [=](auto* weights) { return SumOfSquares(weights + offset, size); });
  }

  // Each starts loading a row some way past `stretch`.
  void PrefetchGradient(const Stretch& stretch) const {
    const int64_t row = stretch.row + kPrefetchRowsAhead;
    if (row >= rows_.count) return;
    auto ahead = gradient_;
    ahead.PointTo(rows_.gradients[row]);
    PrefetchRow(ahead, 0, rows_.row_size);
  }
  void PrefetchState(const Stretch& stretch) const {
    const int64_t row = stretch.row + kPrefetchRowsAhead;
    if (row >= rows_.count) return;
    const int64_t id = rows_.ids[row], offset = id * rows_.row_size;
    PrefetchRow(weights_, offset, rows_.row_size);
#pragma GCC unroll 4
    for (int k = 0; k < kSlots; ++k) {
      if (!Has(k) || Rule::kSlots[k].extent != Extent::kElement) continue;
      if (IsOfRow(k)) {
        PrefetchRow(row_slots_[k] + id, 1);
      } else {
        PrefetchRow(slots_[k], offset, rows_.row_size);
      }
    }
  }

 private:
  static constexpr int kSlots = Rule::kSlots.size();
  static constexpr int64_t kAhead = kBytesAhead / sizeof(T);

  static constexpr bool IsOfRow(int k) {
    return kRowwise && k < kSlots && Rule::kSlots[k].second_moment;
  }
  bool Has(int k) const {
    return k < kSlots && (!Rule::kSlots[k].optional || slots_[k].present());
  }

  const Rows rows_;
  const int64_t state_ahead_, gradient_ahead_;
  Array<Stored> weights_;
  Array<G> gradient_;
  Array<Stored, true> slots_[kMaxSlots];
  T* row_slots_[kMaxSlots];
  T row_values_[kMaxSlots] = {};
  const T gradient_scale_, clip_value_, weight_decay_, scale_;
  int64_t offset_ = 0;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_ELEMENT_H_
