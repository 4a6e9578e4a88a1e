// The CPU kernels of ResourceApply<Rule> and ResourceSparseApply<Rule>.
#include "cc/kernels/cpu_kernel.h"
#include "cc/kernels/locked_variables.h"
#include "cc/kernels/value_checks.h"

namespace tfo {
namespace {

class ApplyKernel : public CpuKernel {
 public:
  explicit ApplyKernel(tf::OpKernelConstruction* context) : CpuKernel(context) {
    OP_REQUIRES_VALUE(s_, context,
                      ApplySignature::Read(type_string(), context));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context,
                   cpu::ThreadPool& pool) override {
    cpu::Update update;
    TF_RETURN_IF_ERROR(ReadScalars(context, &update));

    LockedVariables variables(context, s_.resources);
    TF_RETURN_IF_ERROR(variables.Lock());
    const std::vector<Stored>& stored = variables.stored();
    TF_RETURN_IF_ERROR(s_.CheckVariables(stored));
    update.dtype = BackendType(stored[0].type);
    for (int i = 0; i < s_.group.size(); ++i) {
      TF_RETURN_IF_ERROR(
          Describe(context, i, stored[i].shape, &update.variables[i]));
    }
    if (Scalar<bool>(context, s_.skip)) return absl::OkStatus();

    for (int i = 0; i < s_.group.size(); ++i) {
      cpu::Variable& variable = update.variables[i];
      TF_RETURN_IF_ERROR(variables.Writable(i, &variable.weights));
      for (int k = 0; k < kMaxSlots; ++k) {
        if (s_.slots[k] == kAbsent) continue;
        TF_RETURN_IF_ERROR(
            variables.Writable(s_.slots[k] + i, &variable.slots[k]));
      }
    }
    cpu::ActiveBackend().apply[s_.rule_index](update, pool);
    return absl::OkStatus();
  }

  absl::Status ReadScalars(tf::OpKernelContext* context,
                           cpu::Update* update) const {
    TF_RETURN_IF_ERROR(CheckSmallInputs(context, s_));
    update->gradient_dtype = BackendType(s_.gradient_type);
    if (s_.sparse()) {
      update->mode = s_.lazy ? cpu::Mode::kLazy : cpu::Mode::kSparse;
    }
    update->factored = s_.factored;
    update->options = s_.options;
    update->step = Scalar<int64_t>(context, s_.step);
    update->learning_rate = Scalar<double>(context, s_.learning_rate);
    update->clip_value = Scalar<double>(context, s_.clip_value);
    for (int k = 0; k < s_.rule().hyperparameters.size(); ++k) {
      update->hyperparameters[k] =
          Scalar<double>(context, s_.hyperparameters + k);
    }
    const auto* decays =
        static_cast<const double*>(context->input(s_.weight_decay).data());
    const auto* scales =
        static_cast<const double*>(context->input(s_.grad_scale).data());
    update->variables.resize(s_.group.size());
    for (int i = 0; i < s_.group.size(); ++i) {
      update->variables[i].weight_decay = decays[i];
      update->variables[i].gradient_scale = scales[i];
      update->variables[i].exempt = s_.exempt[i];
    }
    return CheckValues(s_.rule(), *update);
  }

  absl::Status Describe(tf::OpKernelContext* context, int i,
                        const tf::TensorShape& shape,
                        cpu::Variable* variable) const {
    variable->size = shape.num_elements();
    if (s_.factored) {
      variable->height = shape.dim_size(shape.dims() - 2);
      variable->width = shape.dim_size(shape.dims() - 1);
    }

    const tf::Tensor& values = context->input(s_.grad + i);
    if (!s_.sparse()) {
      variable->gradient = BackendGradient(values, nullptr);
      return s_.group.CheckDenseGradient(i, shape, values.shape());
    }
    const tf::Tensor& indices = context->input(s_.indices + i);
    TF_RETURN_IF_ERROR(s_.group.CheckSparseGradient(i, shape, values.shape(),
                                                    indices.shape()));
    variable->gradient = BackendGradient(values, &indices);
    return CheckIndices(s_.group.Name(i), variable->gradient.indices,
                        shape.dim_size(0));
  }

  ApplySignature s_;
};

bool RegisterKernels() {
  for (const RuleSpec& rule : AllRules::kSpecs) {
    for (const bool sparse : {false, true}) {
      RegisterKernel<ApplyKernel>(ApplySignature::OpName(rule, sparse),
                                  tf::DEVICE_CPU);
    }
  }
  return true;
}

[[maybe_unused]] const bool kRegistered = RegisterKernels();

}  // namespace
}  // namespace tfo
