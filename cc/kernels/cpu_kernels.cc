// The CPU kernel of every op: lock, check, and hand pointers to the back end.
#include "cc/kernels/cpu_kernel.h"
#include "cc/kernels/locked_variables.h"
#include "cc/kernels/register.h"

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
    TF_ASSIGN_OR_RETURN(const auto scalars, Scalars(context, s_));
    LockedVariables variables(context, s_.resources);
    TF_RETURN_IF_ERROR(variables.Lock());
    const std::vector<Stored>& stored = variables.stored();
    TF_RETURN_IF_ERROR(s_.CheckVariables(stored));
    for (int i = 0; i < s_.group.size(); ++i) {
      TF_RETURN_IF_ERROR(s_.CheckGradient(i, stored[i].shape, [&](int input) {
        return tf::PartialTensorShape(context->input(input).shape());
      }));
    }

    cpu::Update update = DescribeUpdate(s_, stored, Arrays(context));
    TF_ASSIGN_OR_RETURN(const bool skip,
                        ReadScalars(s_.rule(), scalars, &update));
    for (int i = 0; s_.sparse() && i < s_.group.size(); ++i) {
      TF_RETURN_IF_ERROR(CheckIndices(s_.group.Name(i),
                                      update.variables[i].gradient.indices,
                                      stored[i].shape.dim_size(0)));
    }
    if (skip) return absl::OkStatus();

    TF_RETURN_IF_ERROR(ForEachBuffer(s_, update, [&](int input, void** data) {
      return variables.Writable(input, data);
    }));
    cpu::ActiveBackend().apply[s_.rule_index](update, pool);
    return absl::OkStatus();
  }

  ApplySignature s_;
};

class LookaheadKernel : public CpuKernel {
 public:
  explicit LookaheadKernel(tf::OpKernelConstruction* context)
      : CpuKernel(context), is_sync_(type_string() == kLookaheadSyncOp) {
    OP_REQUIRES_VALUE(s_, context, LookaheadSignature::Read(is_sync_, context));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context,
                   cpu::ThreadPool& pool) override {
    TF_ASSIGN_OR_RETURN(const auto scalars, Scalars(context, s_));
    LockedVariables variables(context, s_.resources);
    TF_RETURN_IF_ERROR(variables.Lock());
    TF_RETURN_IF_ERROR(s_.CheckVariables(variables.stored()));
    std::optional<double> step_size;
    if (is_sync_) {
      TF_ASSIGN_OR_RETURN(step_size, DueStepSize(scalars));
    }
    if (is_sync_ ? !step_size : At<bool>(scalars.back())) {
      return absl::OkStatus();
    }

    auto pairs = DescribePairs(s_, variables.stored(), Arrays(context));
    TF_RETURN_IF_ERROR(ForEachBuffer(s_, pairs, [&](int input, void** data) {
      if (is_sync_ || input >= s_.group.size()) {
        return variables.Writable(input, data);
      }
      *data = variables.ReadOnly(input);
      return absl::OkStatus();
    }));
    const cpu::Dtype dtype = BackendType(variables.stored()[0].type);
    if (is_sync_) {
      cpu::ActiveBackend().sync(dtype, pairs, *step_size, pool);
    } else {
      cpu::ActiveBackend().prepare_slow(dtype, pairs, pool);
    }
    return absl::OkStatus();
  }

  const bool is_sync_;
  LookaheadSignature s_;
};

class SquaredNormsKernel : public CpuKernel {
 public:
  explicit SquaredNormsKernel(tf::OpKernelConstruction* context)
      : CpuKernel(context) {
    OP_REQUIRES_VALUE(group_, context, Group::Read(context));
    OP_REQUIRES_VALUE(sparse_, context, group_.Has(context, "indices"));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context,
                   cpu::ThreadPool& pool) override {
    const int n = group_.size();
    std::vector<cpu::Gradient> gradients;
    for (int i = 0; i < n; ++i) {
      if (sparse_) {
        TF_RETURN_IF_ERROR(group_.CheckSparseGradient(
            i, {}, context->input(i).shape(), context->input(n + i).shape()));
      }
      gradients.push_back(
          DescribeGradient(i, sparse_ ? n + i : kAbsent, Arrays(context)));
    }
    tf::Tensor* norms;
    TF_RETURN_IF_ERROR(context->allocate_output(0, {n}, &norms));
    cpu::ActiveBackend().squared_norms(
        BackendType(context->input_dtype(0)), sparse_, gradients,
        static_cast<double*>(norms->data()), pool);
    return absl::OkStatus();
  }

  Group group_;
  bool sparse_ = false;
};

bool RegisterKernels() {
  RegisterApplyKernels<ApplyKernel>(tf::DEVICE_CPU);
  RegisterKernel<LookaheadKernel>(kLookaheadSyncOp, tf::DEVICE_CPU);
  RegisterKernel<LookaheadKernel>(kLookaheadPrepareOp, tf::DEVICE_CPU);
  RegisterKernel<SquaredNormsKernel>(kSquaredNormsOp, tf::DEVICE_CPU);
  return true;
}

[[maybe_unused]] const bool kRegistered = RegisterKernels();

}  // namespace
}  // namespace tfo
