// The CPU kernels of Lookahead's two ops.
#include "cc/kernels/cpu_kernel.h"
#include "cc/kernels/locked_variables.h"
#include "cc/rules/lookahead.h"

namespace tfo {
namespace {

class LookaheadKernel : public CpuKernel {
 public:
  explicit LookaheadKernel(tf::OpKernelConstruction* context)
      : CpuKernel(context) {
    OP_REQUIRES_VALUE(
        s_, context,
        LookaheadSignature::Read(type_string() == kLookaheadSyncOp, context));
  }

 protected:
  absl::Status LockAndCheck(tf::OpKernelContext* context,
                            LockedVariables& variables) const {
    TF_RETURN_IF_ERROR(CheckSmallInputs(context, s_));
    TF_RETURN_IF_ERROR(variables.Lock());
    return s_.CheckVariables(variables.stored());
  }

  LookaheadSignature s_;
};

class SyncKernel : public LookaheadKernel {
 public:
  using LookaheadKernel::LookaheadKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context,
                   cpu::ThreadPool& pool) override {
    LockedVariables variables(context, s_.resources);
    TF_RETURN_IF_ERROR(LockAndCheck(context, variables));
    const auto step = Scalar<int64_t>(context, s_.step);
    const auto period = Scalar<int64_t>(context, s_.sync_period);
    const auto step_size = Scalar<double>(context, s_.slow_step_size);
    TF_RETURN_IF_ERROR(CheckCount("sync_period", period));
    TF_RETURN_IF_ERROR(CheckRange("slow_step_size", step_size, kFraction));
    // A wrapped optimizer that skipped its first update is still at step 0.
    if (Scalar<bool>(context, s_.skip)) return absl::OkStatus();
    TF_RETURN_IF_ERROR(CheckCount("step", step));
    if (!lookahead::IsSyncStep(step, period)) return absl::OkStatus();

    std::vector<cpu::SlowPair> pairs(s_.group.size());
    for (int i = 0; i < s_.group.size(); ++i) {
      cpu::SlowPair& pair = pairs[i];
      pair.size = variables.stored()[i].shape.num_elements();
      TF_RETURN_IF_ERROR(variables.Writable(i, &pair.fast));
      TF_RETURN_IF_ERROR(variables.Writable(s_.slow + i, &pair.slow));
      if (s_.touched == kAbsent) continue;
      pair.num_rows = variables.stored()[i].shape.dim_size(0);
      TF_RETURN_IF_ERROR(variables.Writable(s_.touched + i, &pair.touched));
    }
    cpu::ActiveBackend().sync(BackendType(variables.stored()[0].type), pairs,
                              step_size, pool);
    return absl::OkStatus();
  }
};

class PrepareKernel : public LookaheadKernel {
 public:
  using LookaheadKernel::LookaheadKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context,
                   cpu::ThreadPool& pool) override {
    LockedVariables variables(context, s_.resources);
    TF_RETURN_IF_ERROR(LockAndCheck(context, variables));
    if (Scalar<bool>(context, s_.skip)) return absl::OkStatus();

    std::vector<cpu::SlowPair> pairs(s_.group.size());
    for (int i = 0; i < s_.group.size(); ++i) {
      cpu::SlowPair& pair = pairs[i];
      pair.size = variables.stored()[i].shape.num_elements();
      pair.fast = variables.ReadOnly(i);
      TF_RETURN_IF_ERROR(variables.Writable(s_.slow + i, &pair.slow));
      TF_RETURN_IF_ERROR(variables.Writable(s_.started + i, &pair.started));
      if (s_.touched == kAbsent) continue;
      pair.num_rows = variables.stored()[i].shape.dim_size(0);
      TF_RETURN_IF_ERROR(variables.Writable(s_.touched + i, &pair.touched));
      if (s_.indices == kAbsent) continue;
      pair.rows_to_mark = BackendIndices(context->input(s_.indices + i));
    }
    cpu::ActiveBackend().prepare_slow(BackendType(variables.stored()[0].type),
                                      pairs, pool);
    return absl::OkStatus();
  }
};

REGISTER_KERNEL_BUILDER(Name(kLookaheadSyncOp).Device(tf::DEVICE_CPU),
                        SyncKernel);
REGISTER_KERNEL_BUILDER(Name(kLookaheadPrepareOp).Device(tf::DEVICE_CPU),
                        PrepareKernel);

}  // namespace
}  // namespace tfo
