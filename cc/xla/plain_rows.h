// Sparse rows in plain HLO, with static shapes.
#ifndef TFO_CC_XLA_PLAIN_ROWS_H_
#define TFO_CC_XLA_PLAIN_ROWS_H_

#include <limits>

#include "cc/calls/gradients.h"
#include "cc/xla/hlo_value.h"
#include "xla/hlo/builder/lib/comparators.h"

namespace tfo::hlo {

// An id that every scatter drops.
inline constexpr int64_t kNoRow = std::numeric_limits<int64_t>::max();

// Gives every axis its bound as its size. What lies past the true size is junk.
inline xla::XlaOp Padded(xla::XlaOp x) {
  const xla::Shape shape = ShapeOf(x);
  for (const int64_t axis : Axes(shape.dimensions().size())) {
    if (shape.is_dynamic_dimension(axis)) {
      x = xla::RemoveDynamicDimension(x, axis);
    }
  }
  return x;
}

inline xla::XlaOp Fitted(xla::XlaOp x, const Dims& dims) {
  return xla::Slice(Padded(x), Dims(dims.size(), 0), dims,
                    Dims(dims.size(), 1));
}

// Takes `a` in the rows where `mask` holds, and `b` in the others.
inline xla::XlaOp SelectRows(xla::XlaOp mask, xla::XlaOp a, xla::XlaOp b) {
  return xla::Select(xla::BroadcastInDim(mask, DimsOf(a), {0}), a, b);
}

// An id out of range reads some row that exists.
inline xla::XlaOp GatherRows(xla::XlaOp table, xla::XlaOp ids) {
  Dims sizes = DimsOf(table);
  xla::GatherDimensionNumbers axes;
  const int id_axes = DimsOf(ids).size();
  for (const int64_t axis : Axes(sizes.size(), 0))
    axes.add_offset_dims(axis + id_axes - 1);
  axes.add_collapsed_slice_dims(0);
  axes.add_start_index_map(0);
  axes.set_index_vector_dim(id_axes);
  if (!sizes.empty()) sizes[0] = std::min<int64_t>(sizes[0], 1);
  return xla::Gather(table, ids, axes, sizes);
}

enum class Scatter { kReplace, kAdd };

inline xla::XlaOp ScatterRows(Scatter how, xla::XlaOp table, xla::XlaOp ids,
                              xla::XlaOp rows) {
  const auto combine = table.builder()->CreateSubBuilder("combine");
  const xla::Shape scalar = xla::ShapeUtil::MakeShape(TypeOf(table), {});
  const xla::XlaOp old = xla::Parameter(combine.get(), 0, scalar, "old");
  const xla::XlaOp fresh = xla::Parameter(combine.get(), 1, scalar, "fresh");
  // A computation's result is its last op.
  if (how == Scatter::kAdd) xla::Add(old, fresh);

  xla::ScatterDimensionNumbers axes;
  for (const int64_t axis : Axes(DimsOf(table).size(), 0)) {
    axes.add_update_window_dims(axis);
  }
  axes.add_inserted_window_dims(0);
  axes.add_scatter_dims_to_operand_dims(0);
  axes.set_index_vector_dim(1);
  return xla::Scatter(table, ids, xla::ConvertElementType(rows, TypeOf(table)),
                      combine->BuildAndNoteError(), axes);
}

// As int64, with kNoRow for padding, an index out of range and a mark that is
// not set.
inline xla::XlaOp ValidIds(xla::XlaOp indices, int64_t height) {
  xla::XlaBuilder* builder = indices.builder();
  xla::XlaOp ids = xla::ConvertElementType(Padded(indices), xla::S64);
  const xla::XlaOp place = xla::Iota(builder, xla::S32, DimsOf(ids)[0]);
  if (TypeOf(indices) == xla::PRED) {
    ids = xla::Select(Padded(indices), xla::ConvertElementType(place, xla::S64),
                      xla::ScalarLike(ids, -1));
  }
  const xla::XlaOp valid =
      xla::Ge(ids, xla::ScalarLike(ids, 0)) &
      xla::Lt(ids, xla::ConstantR0<int64_t>(builder, height)) &
      xla::Lt(place, xla::GetDimensionSize(indices, 0));
  return xla::Select(valid, ids, xla::ConstantR0<int64_t>(builder, kNoRow));
}

inline xla::XlaOp UnlessSkipped(xla::XlaOp skip, xla::XlaOp ids) {
  return xla::Select(skip, xla::ConstantR0<int64_t>(skip.builder(), kNoRow),
                     ids);
}

// Sets the marks of the rows that `indices` lists.
inline xla::XlaOp WithMarks(xla::XlaOp marks, xla::XlaOp indices,
                            xla::XlaOp skip) {
  const xla::XlaOp ids =
      UnlessSkipped(skip, ValidIds(indices, DimsOf(marks)[0]));
  return ScatterRows(Scatter::kReplace, marks, ids,
                     xla::Not(Zeros(marks, DimsOf(ids))));
}

// Each distinct row once. The other entries have the id kNoRow and zero values.
struct Rows {
  xla::XlaOp ids, values, valid;
  xla::XlaOp order;  // The positions that sort the indices.
};

// The term of each index of gradient `i`, in the given order. A bag that is out
// of range gives zeros.
inline xla::XlaOp TermsInOrder(const GradientInputs& in, const Inputs& inputs,
                               int i, xla::XlaOp values, xla::XlaOp order) {
  if (in.bags == kAbsent) return GatherRows(values, order);
  Dims dims = DimsOf(values);
  const int64_t num_bags = dims[0];
  dims[0] = DimsOf(order)[0];
  if (num_bags == 0) return Zeros(values, dims);
  const auto sorted = [&](int list) {
    return GatherRows(Padded(inputs[list + i]), order);
  };
  const xla::XlaOp bags = sorted(in.bags);
  xla::XlaOp terms = GatherRows(values, bags);
  if (in.bag_weights != kAbsent) {
    terms = xla::Mul(
        terms, xla::ConvertElementType(sorted(in.bag_weights), TypeOf(values)),
        {0});
  }
  const xla::XlaOp limit = xla::GetDimensionSize(inputs[in.values + i], 0);
  const xla::XlaOp valid =
      xla::Ge(bags, xla::ScalarLike(bags, 0)) &
      xla::Lt(bags, xla::ConvertElementType(limit, xla::S64));
  return SelectRows(valid, terms, Zeros(values, dims));
}

// Of gradient `i`, in `type`.
inline Rows SumRepeats(const GradientInputs& in, const Inputs& inputs, int i,
                       xla::PrimitiveType type, int64_t height) {
  const xla::XlaOp values =
      Padded(xla::ConvertElementType(inputs[in.values + i], type));
  xla::XlaBuilder* builder = values.builder();
  const xla::XlaOp none = xla::ConstantR0<int64_t>(builder, kNoRow);
  const xla::XlaOp unsorted = ValidIds(inputs[in.indices + i], height);
  if (in.are_marks) {
    const xla::XlaOp valid = xla::Ne(unsorted, none);
    return {unsorted,
            SelectRows(valid, values, Zeros(values, DimsOf(values))),
            valid,
            {}};
  }
  const int64_t count = DimsOf(unsorted)[0];
  const xla::XlaOp place = xla::Iota(builder, xla::S32, count);
  const xla::XlaOp sorted = xla::Sort(
      {unsorted, place},
      xla::CreateScalarLtComputation({xla::S64, xla::S32}, builder), 0, true);
  const xla::XlaOp ids = xla::GetTupleElement(sorted, 0);

  const auto shifted = [&](xla::XlaOp x, int64_t by) {
    return xla::PadInDim(x, xla::ScalarLike(x, -1), 0, by, -by);
  };
  const xla::XlaOp first = xla::Ne(ids, shifted(ids, count > 0 ? 1 : 0));
  // A running maximum carries the place of each row's first entry along.
  xla::XlaOp start = xla::Select(first, place, xla::ScalarLike(place, 0));
  for (int64_t by = 1; by < count; by *= 2) {
    start = xla::OptimizationBarrier(xla::Max(start, shifted(start, by)));
  }
  const xla::XlaOp order = xla::GetTupleElement(sorted, 1);
  const xla::XlaOp terms = TermsInOrder(in, inputs, i, values, order);
  const xla::XlaOp zeros = Zeros(terms, DimsOf(terms));
  const xla::XlaOp valid = first & xla::Ne(ids, none);
  const xla::XlaOp sums = ScatterRows(Scatter::kAdd, zeros, start, terms);
  return {xla::Select(valid, ids, none), SelectRows(valid, sums, zeros), valid,
          order};
}

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_PLAIN_ROWS_H_
