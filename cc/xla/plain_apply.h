// The rules in plain HLO, from the same templates as the kernels.
#ifndef TFO_CC_XLA_PLAIN_APPLY_H_
#define TFO_CC_XLA_PLAIN_APPLY_H_

#include <array>
#include <optional>
#include <vector>

#include "cc/xla/plain_rounding.h"
#include "cc/xla/plain_rows.h"
#include "cc/xla/variables.h"

namespace tfo::hlo {

// Entry `i` of a vector, or a scalar itself.
inline Value EntryOf(xla::XlaOp values, int i) {
  if (DimsOf(values).empty()) return values;
  return xla::Reshape(xla::Slice(values, {i}, {i + 1}, {1}), {});
}

// Variable `i` as one element whose values are whole arrays: all rows, or in
// lazy mode the listed ones.
class Element {
 public:
  Element(const ApplySignature& s, const Inputs& inputs, Variables& variables,
          int i, xla::PrimitiveType type)
      : s_(s),
        variables_(variables),
        i_(i),
        type_(type),
        dims_(variables.DimsOfWeights(i)),
        step_(inputs[s.step]),
        skip_(inputs[s.skip]) {
    weight_decay_ = EntryOf(inputs[s.weight_decay], i).As(type);
    const Value scale = EntryOf(inputs[s.grad_scale], i).As(type);
    const Value clip = ClipLimit(Value(inputs[s.clip_value])).As(type);
    const auto conditioned = [&](Value g) {
      return ConditionGradient(g, scale, -clip, clip).op();
    };
    if (!s.sparse()) {
      const xla::XlaOp values = inputs[s.gradients.values + i];
      gradient_ =
          conditioned(Fitted(xla::ConvertElementType(values, type), dims_));
      return;
    }
    rows_ = SumRepeats(s.gradients, inputs, i, type, dims_[0]);
    gradient_ = conditioned(rows_->values);
    if (!s.lazy) {
      gradient_ = ScatterRows(Scatter::kReplace, Zeros(gradient_, dims_),
                              rows_->ids, gradient_);
    }
  }

  // All rows as one, for the row stage.
  struct Row {
    Element& e;

    Value Slot(int k) const { return e.Held(k); }
    Value SetSlot(int k, Value x) const { return e.SetSlot(k, x); }
    bool Has(int k) const { return e.Has(k); }
  };

  Value Weight() const { return Value(Load(i_, Extent::kElement)).As(type_); }
  Value Gradient() const { return gradient_; }
  Value Slot(int k) const {
    if (ExtentOf(k) != Extent::kTableRow) return Held(k);
    return xla::BroadcastInDim(Held(k).op(), DimsOf(gradient_), {0});
  }
  void SetWeight(Value x) {
    weight_ = x.op();
    const tf::DataType type = variables_.stored()[i_].type;
    if (s_.rounding.IsStochastic(type)) {
      weight_ = Rounded(weight_, type == tf::DT_HALF ? xla::F16 : xla::BF16,
                        rounding::kWeights);
    }
  }
  Value SetSlot(int k, Value x) {
    const bool narrow = s_.slot(k).storage == Storage::kBfloat16;
    slots_[k] =
        narrow ? Rounded(x.op(), xla::BF16, rounding::kFirstSlot + k) : x.op();
    return *slots_[k];
  }
  bool Rowwise() const { return s_.rowwise; }
  bool Has(int k) const { return s_.slots[k] != kAbsent; }
  Value WeightDecay() const { return weight_decay_; }
  Value Scale() const { return scale_; }
  void SetScale(Value scale) { scale_ = scale.As(type_); }

  Totals<Value> Total(const Terms<Value>& terms) const {
    const Value count =
        Count(xla::F64) * (s_.lazy ? RowSize() : Product(dims_));
    return {SumOfSquares(Counted(terms.weight.op())),
            SumOfSquares(Counted(terms.update.op())), count};
  }

  Value Mean(Value x, int axis) const {
    if (!s_.lazy || axis != 0) {
      return Value(Sum(x.op(), {axis})) / DimsOf(x.op())[axis];
    }
    return Value(Sum(Counted(x.op()), {0})) / Count(type_);
  }

  Value MeanOfRows(Value x) const {
    return Value(Sum(x.op(), Axes(dims_.size(), 0))) / RowSize();
  }

  // Repeats `x` along the axis that it lacks.
  Value Spread(Value x, const Dims& dims, int axis) const {
    return xla::BroadcastInDim(x.op(), dims, Axes(dims.size(), axis));
  }

  void Commit(bool moves_unlisted_rows) {
    if (rows_ && !s_.lazy && !moves_unlisted_rows) {
      const xla::XlaOp listed =
          ScatterRows(Scatter::kReplace, Zeros(rows_->valid, {dims_[0]}),
                      rows_->ids, rows_->valid);
      weight_ = SelectRows(listed, weight_, Weight().op());
    }
    Store(i_, Extent::kElement, weight_);
    for (int k = 0; k < kMaxSlots; ++k) {
      if (slots_[k]) Store(s_.slots[k] + i_, ExtentOf(k), *slots_[k]);
    }
  }

 private:
  int64_t RowSize() const {
    return Product(Dims(dims_.begin() + 1, dims_.end()));
  }
  Extent ExtentOf(int k) const { return s_.slot(k).extent; }

  Value Held(int k) const {
    if (slots_[k]) return *slots_[k];
    return Value(Load(s_.slots[k] + i_, ExtentOf(k))).As(type_);
  }

  xla::XlaOp Rounded(xla::XlaOp x, xla::PrimitiveType type, int stream) const {
    const xla::XlaOp ids = s_.lazy ? rows_->ids : xla::XlaOp();
    return Rounding(step_, s_.rounding.Position(i_), ids)(x, type, stream);
  }

  // A slot that lacks the first axis belongs to all rows.
  bool ByRows(Extent extent) const {
    return s_.lazy && HasAxis(extent, 0, dims_.size());
  }

  xla::XlaOp Whole(int input, Extent extent) const {
    Dims dims;
    for (const int64_t axis : Axes(dims_.size())) {
      if (HasAxis(extent, axis, dims_.size())) dims.push_back(dims_[axis]);
    }
    return variables_.Read(input, dims);
  }

  xla::XlaOp Load(int input, Extent extent) const {
    const xla::XlaOp whole = Whole(input, extent);
    return ByRows(extent) ? GatherRows(whole, rows_->ids) : whole;
  }

  void Store(int input, Extent extent, xla::XlaOp value) {
    const xla::XlaOp old = Whole(input, extent);
    if (ByRows(extent)) {
      const xla::XlaOp ids = UnlessSkipped(skip_, rows_->ids);
      value = ScatterRows(Scatter::kReplace, old, ids, value);
    } else {
      const xla::XlaOp idle =
          s_.lazy ? skip_ | (Count(xla::F64) == 0.0).op() : skip_;
      value =
          xla::Select(idle, old, xla::ConvertElementType(value, TypeOf(old)));
    }
    variables_.Write(input, value);
  }

  // The number of listed rows in lazy mode, and otherwise 1.
  Value Count(xla::PrimitiveType type) const {
    if (!s_.lazy) return xla::One(skip_.builder(), type);
    return Value(Sum(xla::ConvertElementType(rows_->valid, xla::S32), {0}))
        .As(type);
  }

  xla::XlaOp Counted(xla::XlaOp x) const {
    return s_.lazy ? SelectRows(rows_->valid, x, Zeros(x, DimsOf(x))) : x;
  }

  const ApplySignature& s_;
  Variables& variables_;
  const int i_;
  const xla::PrimitiveType type_;
  const Dims dims_;
  const xla::XlaOp step_, skip_;
  std::optional<Rows> rows_;
  xla::XlaOp gradient_, weight_;
  std::array<std::optional<xla::XlaOp>, kMaxSlots> slots_;
  Value weight_decay_, scale_;
};

inline xla::PrimitiveType ComputeHloType(tf::DataType variable_type) {
  return ComputeType(variable_type) == tf::DT_DOUBLE ? xla::F64 : xla::F32;
}

template <class Rule, class Coefficients>
Value FactoredUpdate(const Coefficients& c, Element& e) {
  const Value g = e.Gradient();
  const Dims dims = DimsOf(g.op());
  const int last = dims.size() - 1;
  const auto advance = [&](int slot, int axis) {
    return e.SetSlot(slot, Rule::Average(c, e.Slot(slot), e.Mean(g * g, axis)));
  };
  const Value row = advance(Rule::kRow, last);
  const Value column = advance(Rule::kColumn, last - 1);
  const Value mean =
      e.Spread(e.Mean(row, last - 1), DimsOf(row.op()), last - 1);
  return Rule::FactoredUpdate(
      g, e.Spread(Rule::RowFactor(c, row, mean), dims, last),
      e.Spread(Rule::ColumnFactor(c, column), dims, last - 1));
}

template <class Rule>
void PlainApply(const ApplySignature& s, const Inputs& inputs,
                Variables& variables) {
  const xla::PrimitiveType type = ComputeHloType(variables.stored()[0].type);
  const auto options = FromFields<typename Rule::Options>(s.options.data());
  std::array<Value, kMaxHyperparameters> hyperparameters;
  std::copy_n(inputs.begin() + s.hyperparameters, Rule::kHyperparameters.size(),
              hyperparameters.begin());
  const xla::XlaOp rates = inputs[s.learning_rate];
  typename Rule::template Coefficients<Value> exact, c;

  for (int i = 0; i < s.group.size(); ++i) {
    if (i == 0 || !DimsOf(rates).empty()) {
      exact = Rule::Prepare(
          StepScalars<Value>{
              Value(inputs[s.step]).As(xla::F64), EntryOf(rates, i),
              type == xla::F64 ? std::numeric_limits<double>::min()
                               : std::numeric_limits<float>::min()},
          FromFields<typename Rule::template Hyperparameters<Value>>(
              hyperparameters.data()),
          options);
      c = MapFields<Value>(exact, [=](Value x) { return x.As(type); });
    }
    if (variables.stored()[i].shape.num_elements() == 0) continue;
    if (s.lazy && DimsOf(inputs[s.gradients.indices + i])[0] == 0) continue;
    Element e(s, inputs, variables, i, type);
    if constexpr (Rule::kHasRowStage) {
      if (s.rowwise) {
        const Value term = Rule::RowTerm(c, e);
        const Element::Row row{e};
        Rule::AdvanceRow(c, e.MeanOfRows(term * term), row);
      }
    }
    if constexpr (Rule::kFactorable) {
      if (s.factored) {
        const Value u = FactoredUpdate<Rule>(c, e);
        e.SetScale(
            Rule::Scale(exact, options, e.Total({e.Weight(), u}), s.exempt[i]));
        Rule::Move(c, u, e);
        e.Commit(Rule::kMovesUnlistedRows);
        continue;
      }
    }
    if constexpr (Rule::kUsesNorms) {
      e.SetScale(Rule::Scale(exact, options, e.Total(Rule::Measure(c, e)),
                             s.exempt[i]));
    }
    Rule::Apply(c, e);
    e.Commit(Rule::kMovesUnlistedRows);
  }
}

template <class... Rules>
constexpr auto PlainAppliers(RuleList<Rules...>) {
  return std::array{&PlainApply<Rules>...};
}

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_PLAIN_APPLY_H_
