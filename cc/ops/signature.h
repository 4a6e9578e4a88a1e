// The names and the input order of the ops, and the checks that need only
// attributes and shapes. Shape functions and all kernels share these.
#ifndef TFO_CC_OPS_SIGNATURE_H_
#define TFO_CC_OPS_SIGNATURE_H_

#include <array>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/rules/registry.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/platform/errors.h"

namespace tfo {

namespace tf = ::tensorflow;

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckRange(const char* name, double value, const Interval& range);
// For `step` and `sync_period`.
absl::Status CheckCount(const char* name, int64_t value);

// float64 for float64 variables, and float32 for all others.
tf::DataType StateType(tf::DataType variable_type);

// An op's attributes, from a shape function's or a kernel's context.
class Attrs {
 public:
  using Target = std::variant<int*, bool*, tf::DataType*,
                              std::vector<std::string>*, std::vector<int64_t>*>;

  template <class Context>
  Attrs(const Context* context)
      : get_([context](const std::string& name, Target target) {
          return std::visit(
              [&](auto* value) { return context->GetAttr(name, value); },
              target);
        }) {}

  absl::Status Get(const std::string& name, Target target) const {
    return get_(name, target);
  }

 private:
  std::function<absl::Status(const std::string&, Target)> get_;
};

// The variables of one call.
class Group {
 public:
  static absl::StatusOr<Group> Read(const Attrs& attrs);

  int size() const { return size_; }
  // For errors: "variable 'dense/kernel'", or "`m` of variable 3".
  std::string Name(int i, const char* list = nullptr) const;
  // Whether the optional list `list` has an entry for each variable, or none.
  absl::StatusOr<bool> Has(const Attrs& attrs, const char* list) const;

  absl::Status CheckVariableType(int i, tf::DataType type) const;
  absl::Status CheckDenseGradient(int i, const tf::PartialTensorShape& variable,
                                  const tf::PartialTensorShape& gradient) const;
  absl::Status CheckSparseGradient(int i,
                                   const tf::PartialTensorShape& variable,
                                   const tf::PartialTensorShape& values,
                                   const tf::PartialTensorShape& indices) const;
  absl::Status CheckState(int i, const char* list, tf::DataType type,
                          const tf::TensorShape& shape,
                          tf::DataType expected_type,
                          const tf::TensorShape& expected_shape) const;

 private:
  int size_ = 0;
  std::vector<std::string> paths_;
};

inline constexpr int kAbsent = -1;

// An input that is a scalar, or a vector with an entry for each variable.
struct SmallInput {
  const char* name;
  int index;
  bool per_variable = false;

  absl::Status CheckShape(const tf::PartialTensorShape& shape,
                          const Group& group) const;
};

// ResourceApply<Rule> and ResourceSparseApply<Rule>. A list is given by the
// index of its first input; `var` is at 0.
struct ApplySignature {
  static std::string OpName(const RuleSpec& rule, bool sparse);
  static absl::StatusOr<ApplySignature> Read(const std::string& op_name,
                                             const Attrs& attrs);

  const RuleSpec& rule() const { return AllRules::kSpecs[rule_index]; }
  bool sparse() const { return indices != kAbsent; }

  // The variables of a call share one dtype. Gradients have that dtype, or that
  // of the state.
  absl::Status CheckTypes(int i, tf::DataType type, tf::DataType first) const;
  absl::Status CheckSlot(int i, int slot, tf::DataType variable_type,
                         const tf::TensorShape& variable_shape,
                         tf::DataType type, const tf::TensorShape& shape) const;

  int rule_index;
  Group group;
  tf::DataType gradient_type;
  bool lazy = false;
  bool factored = false;
  std::array<bool, kMaxOptions> options{};
  std::vector<bool> exempt;

  std::array<int, kMaxSlots> slots;
  int grad, indices;
  int step, learning_rate, hyperparameters;
  int weight_decay, grad_scale, clip_value, skip;
  std::vector<SmallInput> small_inputs;
};

inline constexpr char kLookaheadSyncOp[] = "ResourceLookaheadSync";
inline constexpr char kLookaheadPrepareOp[] = "TfoLookaheadPrepare";
inline constexpr char kSquaredNormsOp[] = "TfoSquaredNorms";

// Both Lookahead ops; each has some of these inputs.
struct LookaheadSignature {
  static absl::StatusOr<LookaheadSignature> Read(bool is_sync,
                                                 const Attrs& attrs);

  // `type_of(input)` and `shape_of(input)` describe the variables.
  template <class TypeOf, class ShapeOf>
  absl::Status CheckVariables(TypeOf type_of, ShapeOf shape_of) const;

  Group group;
  int slow, touched = kAbsent, skip;
  int started = kAbsent, indices = kAbsent;
  int step = kAbsent, sync_period = kAbsent, slow_step_size = kAbsent;
  std::vector<SmallInput> small_inputs;
};

template <class TypeOf, class ShapeOf>
absl::Status LookaheadSignature::CheckVariables(TypeOf type_of,
                                                ShapeOf shape_of) const {
  for (int i = 0; i < group.size(); ++i) {
    const auto check = [&](const char* list, int first, tf::DataType type,
                           const tf::TensorShape& shape) {
      return group.CheckState(i, list, type_of(first + i), shape_of(first + i),
                              type, shape);
    };
    const tf::TensorShape& shape = shape_of(i);
    TF_RETURN_IF_ERROR(group.CheckVariableType(i, type_of(i)));
    TF_RETURN_IF_ERROR(check(nullptr, 0, type_of(0), shape));
    TF_RETURN_IF_ERROR(check("slow", slow, StateType(type_of(i)), shape));
    if (started != kAbsent) {
      TF_RETURN_IF_ERROR(check("started", started, tf::DT_BOOL, {}));
    }
    if (touched != kAbsent) {
      if (shape.dims() == 0) {
        return Invalid("`touched` needs rows, but ", group.Name(i),
                       " is a scalar");
      }
      TF_RETURN_IF_ERROR(
          check("touched", touched, tf::DT_BOOL, {shape.dim_size(0)}));
    }
  }
  return absl::OkStatus();
}

}  // namespace tfo

#endif  // TFO_CC_OPS_SIGNATURE_H_
