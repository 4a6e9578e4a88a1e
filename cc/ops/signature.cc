#include "cc/ops/signature.h"

#include <utility>

#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/errors.h"
#include "tensorflow/core/platform/statusor.h"

namespace tfo {
namespace {

// Hands out input indices in the order of the op definition.
class InputCounter {
 public:
  InputCounter(const Group& group, std::vector<SmallInput>* small_inputs)
      : size_(group.size()), next_(size_), small_inputs_(small_inputs) {}

  int List(bool present = true) {
    return present ? std::exchange(next_, next_ + size_) : kAbsent;
  }
  int Small(const char* name, bool per_variable = false) {
    small_inputs_->push_back({name, next_, per_variable});
    return next_++;
  }
  int next() const { return next_; }

 private:
  const int size_;
  int next_;
  std::vector<SmallInput>* small_inputs_;
};

}  // namespace

absl::Status CheckRange(const char* name, double value, const Interval& range) {
  if (range.Contains(value)) return absl::OkStatus();
  return Invalid("`", name, "` must be in ", std::string(1, range.left),
                 range.low, ", ", range.high, std::string(1, range.right),
                 ", but is ", value);
}

absl::Status CheckCount(const char* name, int64_t value) {
  if (value >= 1) return absl::OkStatus();
  return Invalid("`", name, "` must be at least 1, but is ", value);
}

tf::DataType StateType(tf::DataType variable_type) {
  return variable_type == tf::DT_DOUBLE ? tf::DT_DOUBLE : tf::DT_FLOAT;
}

absl::StatusOr<Group> Group::Read(const Attrs& attrs) {
  Group group;
  TF_RETURN_IF_ERROR(attrs.Get("N", &group.size_));
  TF_RETURN_IF_ERROR(attrs.Get("paths", &group.paths_));
  const int paths = group.paths_.size();
  if (paths != 0 && paths != group.size_) {
    return Invalid("`paths` must be empty or name all ", group.size_,
                   " variables, but has ", paths, " entries");
  }
  return group;
}

std::string Group::Name(int i, const char* list) const {
  const std::string prefix = list ? absl::StrCat("`", list, "` of ") : "";
  return paths_.empty() ? absl::StrCat(prefix, "variable ", i)
                        : absl::StrCat(prefix, "variable '", paths_[i], "'");
}

absl::StatusOr<bool> Group::Has(const Attrs& attrs, const char* list) const {
  int count;
  TF_RETURN_IF_ERROR(attrs.Get(absl::StrCat("num_", list), &count));
  if (count != 0 && count != size_) {
    return Invalid("`", list, "` must be empty or have an entry for each of ",
                   size_, " variables, but has ", count);
  }
  return count != 0;
}

absl::Status Group::CheckVariableType(int i, tf::DataType type) const {
  if (type == tf::DT_FLOAT || type == tf::DT_DOUBLE ||
      type == tf::DT_BFLOAT16 || type == tf::DT_HALF) {
    return absl::OkStatus();
  }
  return Invalid("The dtype of ", Name(i), " is ", tf::DataTypeString(type),
                 ", but must be float32, float64, bfloat16 or float16");
}

absl::Status Group::CheckDenseGradient(
    int i, const tf::PartialTensorShape& variable,
    const tf::PartialTensorShape& gradient) const {
  if (variable.IsCompatibleWith(gradient)) return absl::OkStatus();
  return Invalid("The shape of ", Name(i), " is ", variable.DebugString(),
                 ", but that of its gradient is ", gradient.DebugString());
}

absl::Status Group::CheckSparseGradient(
    int i, const tf::PartialTensorShape& variable,
    const tf::PartialTensorShape& values,
    const tf::PartialTensorShape& indices) const {
  if (variable.dims() == 0) {
    return Invalid("A sparse gradient needs rows, but ", Name(i),
                   " is a scalar");
  }
  if (!indices.unknown_rank() && indices.dims() != 1) {
    return Invalid("The indices for ", Name(i),
                   " must be a vector, but have shape ", indices.DebugString());
  }
  if (values.unknown_rank()) return absl::OkStatus();
  const auto differ = [](int64_t a, int64_t b) {
    return a >= 0 && b >= 0 && a != b;
  };
  bool fits =
      values.dims() > 0 && (indices.unknown_rank() ||
                            !differ(values.dim_size(0), indices.dim_size(0)));
  if (!variable.unknown_rank()) {
    fits = fits && values.dims() == variable.dims();
    for (int axis = 1; fits && axis < values.dims(); ++axis) {
      fits = !differ(values.dim_size(axis), variable.dim_size(axis));
    }
  }
  if (fits) return absl::OkStatus();
  return Invalid("The sparse gradient of ", Name(i), " with shape ",
                 variable.DebugString(),
                 " must have one row for each index, but has values of shape ",
                 values.DebugString(), " and indices of shape ",
                 indices.DebugString());
}

absl::Status Group::CheckState(int i, const char* list, tf::DataType type,
                               const tf::TensorShape& shape,
                               tf::DataType expected_type,
                               const tf::TensorShape& expected_shape) const {
  if (type != expected_type) {
    return Invalid("The dtype of ", Name(i, list), " is ",
                   tf::DataTypeString(type), ", but must be ",
                   tf::DataTypeString(expected_type));
  }
  if (shape != expected_shape) {
    return Invalid("The shape of ", Name(i, list), " is ", shape.DebugString(),
                   ", but must be ", expected_shape.DebugString());
  }
  return absl::OkStatus();
}

absl::Status SmallInput::CheckShape(const tf::PartialTensorShape& shape,
                                    const Group& group) const {
  tf::PartialTensorShape expected({});
  if (per_variable) expected = tf::PartialTensorShape({group.size()});
  if (expected.IsCompatibleWith(shape)) return absl::OkStatus();
  return Invalid("`", name, "` must have shape ", expected.DebugString(),
                 ", but has shape ", shape.DebugString());
}

std::string ApplySignature::OpName(const RuleSpec& rule, bool sparse) {
  return absl::StrCat(sparse ? "ResourceSparseApply" : "ResourceApply",
                      rule.name);
}

absl::StatusOr<ApplySignature> ApplySignature::Read(const std::string& op_name,
                                                    const Attrs& attrs) {
  ApplySignature s;
  s.rule_index = 0;
  while (op_name != OpName(s.rule(), false) &&
         op_name != OpName(s.rule(), true)) {
    if (++s.rule_index == kNumRules) return Invalid("Unknown op ", op_name);
  }
  const RuleSpec& rule = s.rule();
  const bool sparse = op_name == OpName(rule, true);
  TF_ASSIGN_OR_RETURN(s.group, Group::Read(attrs));
  TF_RETURN_IF_ERROR(attrs.Get("T", &s.gradient_type));
  if (sparse) TF_RETURN_IF_ERROR(attrs.Get("lazy", &s.lazy));
  for (int k = 0; k < rule.options.size(); ++k) {
    TF_RETURN_IF_ERROR(attrs.Get(rule.options[k].name, &s.options[k]));
  }

  s.exempt.resize(s.group.size());
  if (rule.exemption != nullptr) {
    std::vector<int64_t> positions;
    TF_RETURN_IF_ERROR(attrs.Get(rule.exemption, &positions));
    for (const int64_t i : positions) {
      if (i < 0 || i >= s.group.size()) {
        return Invalid("`", rule.exemption, "` lists position ", i,
                       ", but there are ", s.group.size(), " variables");
      }
      s.exempt[i] = true;
    }
  }

  InputCounter inputs(s.group, &s.small_inputs);
  SlotsPresent present{};
  s.slots.fill(kAbsent);
  for (int k = 0; k < rule.slots.size(); ++k) {
    const SlotSpec& slot = rule.slots[k];
    present[k] = true;
    if (slot.optional) {
      TF_ASSIGN_OR_RETURN(present[k], s.group.Has(attrs, slot.name));
    }
    s.slots[k] = inputs.List(present[k]);
    s.factored |= present[k] && slot.shape != SlotShape::kLikeVariable;
  }
  if (const char* problem = rule.check_slots(present)) return Invalid(problem);

  s.grad = inputs.List();
  s.indices = inputs.List(sparse);
  s.step = inputs.Small("step");
  s.learning_rate = inputs.Small("learning_rate");
  s.hyperparameters = inputs.next();
  for (const auto& spec : rule.hyperparameters) inputs.Small(spec.name);
  s.weight_decay = inputs.Small("weight_decay", true);
  s.grad_scale = inputs.Small("grad_scale", true);
  s.clip_value = inputs.Small("clip_value");
  s.skip = inputs.Small("skip");
  return s;
}

absl::Status ApplySignature::CheckTypes(int i, tf::DataType type,
                                        tf::DataType first) const {
  TF_RETURN_IF_ERROR(group.CheckVariableType(i, type));
  if (gradient_type != type && gradient_type != StateType(type)) {
    return Invalid("The dtype of ", group.Name(i), " is ",
                   tf::DataTypeString(type), ", but that of its gradient is ",
                   tf::DataTypeString(gradient_type));
  }
  return group.CheckState(i, nullptr, type, {}, first, {});
}

absl::Status ApplySignature::CheckSlot(int i, int slot,
                                       tf::DataType variable_type,
                                       const tf::TensorShape& variable_shape,
                                       tf::DataType type,
                                       const tf::TensorShape& shape) const {
  const SlotSpec& spec = rule().slots[slot];
  tf::TensorShape expected = variable_shape;
  if (spec.shape != SlotShape::kLikeVariable) {
    if (expected.dims() < 2) {
      return Invalid("`", spec.name,
                     "` needs rank 2 or more, but the shape of ", group.Name(i),
                     " is ", expected.DebugString());
    }
    TF_RETURN_IF_ERROR(expected.RemoveDimWithStatus(
        expected.dims() - (spec.shape == SlotShape::kRows ? 1 : 2)));
  }
  return group.CheckState(i, spec.name, type, shape, StateType(variable_type),
                          expected);
}

absl::StatusOr<LookaheadSignature> LookaheadSignature::Read(
    bool is_sync, const Attrs& attrs) {
  LookaheadSignature s;
  TF_ASSIGN_OR_RETURN(s.group, Group::Read(attrs));
  TF_ASSIGN_OR_RETURN(const bool marks, s.group.Has(attrs, "touched"));
  InputCounter inputs(s.group, &s.small_inputs);
  s.slow = inputs.List();
  s.touched = inputs.List(marks);
  if (is_sync) {
    s.step = inputs.Small("step");
    s.sync_period = inputs.Small("sync_period");
    s.slow_step_size = inputs.Small("slow_step_size");
  } else {
    s.started = inputs.List();
    TF_ASSIGN_OR_RETURN(const bool sparse, s.group.Has(attrs, "indices"));
    s.indices = inputs.List(sparse);
  }
  s.skip = inputs.Small("skip");
  return s;
}

}  // namespace tfo
