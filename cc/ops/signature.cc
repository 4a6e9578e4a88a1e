#include "cc/ops/signature.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/errors.h"
#include "tensorflow/core/platform/statusor.h"

namespace tfo {
namespace {

bool IsWeightType(tf::DataType type) {
  return type == tf::DT_FLOAT || type == tf::DT_DOUBLE ||
         type == tf::DT_BFLOAT16 || type == tf::DT_HALF;
}

// Numbers the inputs after the resources, in the order of the op definition.
class InputCounter {
 public:
  template <class Signature>
  explicit InputCounter(Signature* s)
      : size_(s->group.size()),
        next_(s->resources.size()),
        small_inputs_(&s->small_inputs) {}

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

int Resources::Add(const char* list, bool present) {
  if (!present) return kAbsent;
  lists_.push_back(list);
  return size() - group_.size();
}

absl::Status Resources::ReadOffsets(const Attrs& attrs) {
  TF_RETURN_IF_ERROR(attrs.Get("state_offsets", &offsets_));
  if (offsets_.empty()) return absl::OkStatus();
  const int slots = size() - group_.size();
  if (static_cast<int>(offsets_.size()) != slots ||
      *std::min_element(offsets_.begin(), offsets_.end()) < kAbsent) {
    return Invalid(
        "`state_offsets` must be empty, or hold an offset or -1 for "
        "each of ",
        slots, " slots");
  }
  offsets_.insert(offsets_.begin(), group_.size(), kAbsent);
  return absl::OkStatus();
}

std::string Resources::Name(int input) const {
  return group_.Name(input % group_.size(), lists_[input / group_.size()]);
}

absl::Status Resources::Uninitialized(int input,
                                      absl::string_view detail) const {
  return absl::FailedPreconditionError(
      absl::StrCat("Cannot update ", Name(input),
                   ": it is uninitialized or out of reach. ", detail));
}

absl::Status Resources::CheckOne(int input, const Stored& stored,
                                 const Stored& expected) const {
  if (stored.type != expected.type) {
    return Invalid("The dtype of ", Name(input), " is ",
                   tf::DataTypeString(stored.type), ", but must be ",
                   tf::DataTypeString(expected.type));
  }
  if (Offset(input) == kAbsent) {
    if (stored.shape == expected.shape) return absl::OkStatus();
    return Invalid("The shape of ", Name(input), " is ",
                   stored.shape.DebugString(), ", but must be ",
                   expected.shape.DebugString());
  }
  const int64_t size = expected.shape.num_elements();
  if (stored.shape.dims() == 1 &&
      Offset(input) <= stored.shape.num_elements() - size) {
    return absl::OkStatus();
  }
  return Invalid(Name(input), " needs ", size,
                 " elements of a vector from offset ", Offset(input),
                 ", but its variable has shape ", stored.shape.DebugString());
}

absl::Status Resources::Check(
    const std::vector<Stored>& stored,
    const std::function<Stored(int)>& expected) const {
  // For each input: its variable, the elements that it takes, and its number.
  std::vector<std::tuple<const void*, int64_t, int64_t, int>> spans;
  spans.reserve(size());
  for (int input = 0; input < size(); ++input) {
    const Stored& actual = stored[input];
    const bool is_weight = input < group_.size();
    if (is_weight && !IsWeightType(actual.type)) {
      return Invalid("The dtype of ", Name(input), " is ",
                     tf::DataTypeString(actual.type),
                     ", but must be float32, float64, bfloat16 or float16");
    }
    const Stored wanted = is_weight
                              ? Stored{stored[0].type, actual.shape, nullptr}
                              : expected(input);
    TF_RETURN_IF_ERROR(CheckOne(input, actual, wanted));
    const int64_t end = Offset(input) == kAbsent
                            ? std::numeric_limits<int64_t>::max()
                            : Offset(input) + wanted.shape.num_elements();
    spans.emplace_back(actual.identity, Offset(input), end, input);
  }
  std::sort(spans.begin(), spans.end());
  for (size_t i = 1; i < spans.size(); ++i) {
    const auto& [before, start, end, first] = spans[i - 1];
    const auto& [after, next_start, next_end, second] = spans[i];
    if (before == after && next_start < end) {
      return Invalid("One variable is listed twice: as ", Name(first),
                     " and as ", Name(second));
    }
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

  s.resources = Resources(s.group);
  SlotsPresent present{};
  s.slots.fill(kAbsent);
  for (int k = 0; k < rule.slots.size(); ++k) {
    const SlotSpec& slot = rule.slots[k];
    present[k] = true;
    if (slot.optional) {
      TF_ASSIGN_OR_RETURN(present[k], s.group.Has(attrs, slot.name));
    }
    s.slots[k] = s.resources.Add(slot.name, present[k]);
    s.factored |= present[k] && slot.shape != SlotShape::kLikeVariable;
  }
  if (const char* problem = rule.check_slots(present)) return Invalid(problem);
  TF_RETURN_IF_ERROR(s.resources.ReadOffsets(attrs));

  InputCounter inputs(&s);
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

absl::Status ApplySignature::CheckVariables(
    const std::vector<Stored>& stored) const {
  for (int i = 0; factored && i < group.size(); ++i) {
    const tf::TensorShape& shape = stored[i].shape;
    if (shape.dims() < 2) {
      return Invalid("Factored state needs rank 2 or more, but the shape of ",
                     group.Name(i), " is ", shape.DebugString());
    }
    // An empty variable can have axes whose product overflows.
    for (const int axis : {shape.dims() - 1, shape.dims() - 2}) {
      TF_RETURN_IF_ERROR(tf::TensorShape(shape).RemoveDimWithStatus(axis));
    }
  }
  TF_RETURN_IF_ERROR(resources.Check(stored, [&](int input) {
    const int i = input % group.size();
    const int k =
        std::find(slots.begin(), slots.end(), input - i) - slots.begin();
    tf::TensorShape shape = stored[i].shape;
    const SlotShape kind = rule().slots[k].shape;
    if (kind != SlotShape::kLikeVariable) {
      shape.RemoveDim(shape.dims() - (kind == SlotShape::kRows ? 1 : 2));
    }
    return Stored{StateType(stored[i].type), shape, nullptr};
  }));
  const tf::DataType type = stored[0].type;
  if (gradient_type != type && gradient_type != StateType(type)) {
    return Invalid("The dtype of ", group.Name(0), " is ",
                   tf::DataTypeString(type), ", but that of its gradient is ",
                   tf::DataTypeString(gradient_type));
  }
  return absl::OkStatus();
}

absl::Status LookaheadSignature::CheckVariables(
    const std::vector<Stored>& stored) const {
  for (int i = 0; touched != kAbsent && i < group.size(); ++i) {
    if (stored[i].shape.dims() == 0) {
      return Invalid("`touched` needs rows, but ", group.Name(i),
                     " is a scalar");
    }
  }
  return resources.Check(stored, [&](int input) {
    const int i = input % group.size();
    const tf::TensorShape& shape = stored[i].shape;
    if (input - i == started) return Stored{tf::DT_BOOL, {}, nullptr};
    if (input - i == touched) {
      return Stored{tf::DT_BOOL, {shape.dim_size(0)}, nullptr};
    }
    return Stored{StateType(stored[i].type), shape, nullptr};
  });
}

absl::StatusOr<LookaheadSignature> LookaheadSignature::Read(
    bool is_sync, const Attrs& attrs) {
  LookaheadSignature s;
  TF_ASSIGN_OR_RETURN(s.group, Group::Read(attrs));
  TF_ASSIGN_OR_RETURN(const bool marks, s.group.Has(attrs, "touched"));
  s.resources = Resources(s.group);
  s.slow = s.resources.Add("slow");
  s.touched = s.resources.Add("touched", marks);
  s.started = s.resources.Add("started", !is_sync);
  TF_RETURN_IF_ERROR(s.resources.ReadOffsets(attrs));

  InputCounter inputs(&s);
  if (is_sync) {
    s.step = inputs.Small("step");
    s.sync_period = inputs.Small("sync_period");
    s.slow_step_size = inputs.Small("slow_step_size");
  } else {
    TF_ASSIGN_OR_RETURN(const bool sparse, s.group.Has(attrs, "indices"));
    s.indices = inputs.List(sparse);
  }
  s.skip = inputs.Small("skip");
  return s;
}

}  // namespace tfo
