// From an op's checked inputs to the back end's description of the work. These
// only pass pointers along, and never follow one.
#ifndef TFO_CC_KERNELS_DESCRIBE_H_
#define TFO_CC_KERNELS_DESCRIBE_H_

#include <vector>

#include "cc/cpu/backend.h"
#include "cc/ops/signature.h"

namespace tfo {

// An input that is not a resource. `array_of(input)` gives one below.
struct Array {
  const void* data;
  tf::DataType type;
  tf::TensorShape shape;
};

inline cpu::Dtype BackendType(tf::DataType type) {
  if (type == tf::DT_DOUBLE) return cpu::Dtype::kFloat64;
  if (type == tf::DT_BFLOAT16) return cpu::Dtype::kBfloat16;
  if (type == tf::DT_HALF) return cpu::Dtype::kFloat16;
  return cpu::Dtype::kFloat32;
}

inline cpu::Indices DescribeIndices(const Array& indices) {
  return {indices.data, indices.shape.num_elements(),
          indices.type == tf::DT_INT64};
}

template <class ArrayOf>
cpu::Gradient DescribeGradient(int values_input, int indices_input,
                               ArrayOf array_of) {
  const Array values = array_of(values_input);
  if (indices_input == kAbsent) {
    return {values.data, values.shape.num_elements(), {}};
  }
  // With no rows, the other axes can be so large that their product overflows.
  int64_t row_size = 1;
  for (int axis = 1; axis < values.shape.dims(); ++axis) {
    if (__builtin_mul_overflow(row_size, values.shape.dim_size(axis),
                               &row_size)) {
      row_size = 0;
    }
  }
  return {values.data, row_size, DescribeIndices(array_of(indices_input))};
}

// All but the scalars and the variables' buffers.
template <class ArrayOf>
cpu::Update DescribeUpdate(const ApplySignature& s,
                           const std::vector<Stored>& stored,
                           ArrayOf array_of) {
  cpu::Update update;
  update.dtype = BackendType(stored[0].type);
  update.gradient_dtype = BackendType(s.gradient_type);
  if (s.sparse()) update.mode = s.lazy ? cpu::Mode::kLazy : cpu::Mode::kSparse;
  update.factored = s.factored;
  update.options = s.options;
  update.variables.resize(s.group.size());
  for (int i = 0; i < s.group.size(); ++i) {
    cpu::Variable& variable = update.variables[i];
    const tf::TensorShape& shape = stored[i].shape;
    variable.size = shape.num_elements();
    if (s.factored) {
      variable.height = shape.dim_size(shape.dims() - 2);
      variable.width = shape.dim_size(shape.dims() - 1);
    }
    variable.exempt = s.exempt[i];
    variable.gradient = DescribeGradient(
        s.grad + i, s.sparse() ? s.indices + i : kAbsent, array_of);
  }
  return update;
}

template <class ArrayOf>
std::vector<cpu::SlowPair> DescribePairs(const LookaheadSignature& s,
                                         const std::vector<Stored>& stored,
                                         ArrayOf array_of) {
  std::vector<cpu::SlowPair> pairs(s.group.size());
  for (int i = 0; i < s.group.size(); ++i) {
    pairs[i].size = stored[i].shape.num_elements();
    if (s.touched != kAbsent) pairs[i].num_rows = stored[i].shape.dim_size(0);
    pairs[i].mark_all = s.indices == kAbsent;
    if (s.indices != kAbsent) {
      pairs[i].rows_to_mark = DescribeIndices(array_of(s.indices + i));
    }
  }
  return pairs;
}

// Each calls fill(input, &pointer) for every resource input.

template <class Fill>
absl::Status ForEachBuffer(const ApplySignature& s, cpu::Update& update,
                           Fill fill) {
  for (int i = 0; i < s.group.size(); ++i) {
    cpu::Variable& variable = update.variables[i];
    TF_RETURN_IF_ERROR(fill(i, &variable.weights));
    for (int k = 0; k < kMaxSlots; ++k) {
      if (s.slots[k] == kAbsent) continue;
      TF_RETURN_IF_ERROR(fill(s.slots[k] + i, &variable.slots[k]));
    }
  }
  return absl::OkStatus();
}

template <class Fill>
absl::Status ForEachBuffer(const LookaheadSignature& s,
                           std::vector<cpu::SlowPair>& pairs, Fill fill) {
  for (int i = 0; i < s.group.size(); ++i) {
    void *touched = nullptr, *started = nullptr;
    TF_RETURN_IF_ERROR(fill(i, &pairs[i].fast));
    TF_RETURN_IF_ERROR(fill(s.slow + i, &pairs[i].slow));
    if (s.touched != kAbsent) TF_RETURN_IF_ERROR(fill(s.touched + i, &touched));
    if (s.started != kAbsent) TF_RETURN_IF_ERROR(fill(s.started + i, &started));
    pairs[i].touched = static_cast<bool*>(touched);
    pairs[i].started = static_cast<bool*>(started);
  }
  return absl::OkStatus();
}

}  // namespace tfo

#endif  // TFO_CC_KERNELS_DESCRIBE_H_
