// The CPU kernel of the gradient norms.
#include "cc/kernels/cpu_kernel.h"

namespace tfo {
namespace {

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
    std::vector<cpu::Gradient> gradients;
    for (int i = 0; i < group_.size(); ++i) {
      const tf::Tensor& values = context->input(i);
      const tf::Tensor* indices = nullptr;
      if (sparse_) {
        indices = &context->input(group_.size() + i);
        TF_RETURN_IF_ERROR(group_.CheckSparseGradient(
            i, tf::PartialTensorShape(), values.shape(), indices->shape()));
      }
      gradients.push_back(BackendGradient(values, indices));
    }
    tf::Tensor* norms;
    TF_RETURN_IF_ERROR(context->allocate_output(0, {group_.size()}, &norms));
    cpu::ActiveBackend().squared_norms(
        BackendType(context->input_dtype(0)), sparse_, gradients,
        static_cast<double*>(norms->data()), pool);
    return absl::OkStatus();
  }

  Group group_;
  bool sparse_ = false;
};

REGISTER_KERNEL_BUILDER(Name(kSquaredNormsOp).Device(tf::DEVICE_CPU),
                        SquaredNormsKernel);

}  // namespace
}  // namespace tfo
