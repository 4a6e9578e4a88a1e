// The value type with which the rule templates emit HLO.
#ifndef TFO_CC_XLA_HLO_VALUE_H_
#define TFO_CC_XLA_HLO_VALUE_H_

#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "xla/hlo/builder/lib/arithmetic.h"
#include "xla/hlo/builder/lib/constants.h"
#include "xla/hlo/builder/xla_builder.h"

namespace tfo::hlo {

using Dims = std::vector<int64_t>;
// An op's inputs by index. Those that are resources hold nothing.
using Inputs = std::vector<xla::XlaOp>;

// A failed op has no shape. Its builder keeps the error and reports it later.
inline xla::Shape ShapeOf(xla::XlaOp op) {
  return op.builder()->GetShape(op).value_or(
      xla::ShapeUtil::MakeShape(xla::F32, {}));
}
inline xla::PrimitiveType TypeOf(xla::XlaOp op) {
  return ShapeOf(op).element_type();
}
inline Dims DimsOf(xla::XlaOp op) {
  const xla::Shape shape = ShapeOf(op);
  return {shape.dimensions().begin(), shape.dimensions().end()};
}

inline int64_t Product(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1},
                         std::multiplies<>());
}

// 0, 1, ... below `rank`, without `except`.
inline Dims Axes(int rank, int except = -1) {
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != except) axes.push_back(axis);
  }
  return axes;
}

inline xla::XlaOp Zeros(xla::XlaOp like, const Dims& dims) {
  return xla::Broadcast(xla::Zero(like.builder(), TypeOf(like)), dims);
}

inline xla::XlaOp Sum(xla::XlaOp x, const Dims& axes) {
  return xla::Reduce(x, Zeros(x, {}),
                     xla::CreateScalarAddComputation(TypeOf(x), x.builder()),
                     axes);
}

// In float64, where the squares of float32 values cannot overflow.
inline xla::XlaOp SumOfSquares(xla::XlaOp x) {
  const xla::XlaOp wide = xla::ConvertElementType(x, xla::F64);
  return Sum(wide * wide, Axes(DimsOf(x).size()));
}

// An op, or a literal that takes the type of the op that it meets.
class Value {
 public:
  Value() = default;
  Value(xla::XlaOp op) : op_(op) {}
  Value(double literal) : literal_(literal) {}

  xla::XlaOp op() const { return op_; }
  Value As(xla::PrimitiveType type) const {
    return op_.valid() ? Value(xla::ConvertElementType(op_, type)) : *this;
  }

  friend Value operator+(Value a, Value b) { return a.By(b) + b.By(a); }
  friend Value operator-(Value a, Value b) {
    if (!a.op_.valid() && !b.op_.valid()) return a.literal_ - b.literal_;
    return a.By(b) - b.By(a);
  }
  friend Value operator*(Value a, Value b) { return a.By(b) * b.By(a); }
  friend Value operator/(Value a, Value b) { return a.By(b) / b.By(a); }
  friend Value operator>(Value a, Value b) { return xla::Gt(a.By(b), b.By(a)); }
  friend Value operator==(Value a, Value b) {
    return xla::Eq(a.By(b), b.By(a));
  }
  friend Value operator&&(Value a, Value b) { return xla::And(a.op_, b.op_); }
  friend Value operator-(Value a) { return -a.op_; }
  friend Value Max(Value a, Value b) { return xla::Max(a.By(b), b.By(a)); }
  friend Value Min(Value a, Value b) { return xla::Min(a.By(b), b.By(a)); }
  // XLA makes a clamp of Min and Max, which drops a NaN in TensorFlow 2.20.
  friend Value Clip(Value x, Value low, Value high) {
    const Value raised = Select(low > x, low, x);
    return Select(raised > high, high, raised);
  }
  friend Value Sqrt(Value a) { return xla::Sqrt(a.op_); }
  friend Value Power(Value a, Value exponent) {
    return xla::Select((exponent == 0.5).op_, xla::Sqrt(a.op_),
                       xla::Pow(a.op_, exponent.op_));
  }
  friend Value Exp(Value a) { return xla::Exp(a.op_); }
  friend Value Expm1(Value a) { return xla::Expm1(a.op_); }
  friend Value Log(Value a) { return xla::Log(a.op_); }
  friend Value IsPositive(Value a) {
    return a.op_.valid() ? a > 0.0 : Value(a.literal_ > 0);
  }
  friend Value Select(Value condition, Value a, Value b) {
    if (!condition.op_.valid()) return condition.literal_ != 0 ? a : b;
    return xla::Select(condition.op_, a.By(b), b.By(a));
  }

 private:
  xla::XlaOp By(Value other) const {
    return op_.valid() ? op_ : xla::ScalarLike(other.op_, literal_);
  }

  xla::XlaOp op_;
  double literal_ = 0;
};

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_HLO_VALUE_H_
