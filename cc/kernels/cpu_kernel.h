// What the CPU kernels share: TensorFlow's types as the back end's.
#ifndef TFO_CC_KERNELS_CPU_KERNEL_H_
#define TFO_CC_KERNELS_CPU_KERNEL_H_

#include <new>
#include <utility>
#include <vector>

#include "cc/cpu/backend.h"
#include "cc/ops/signature.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/threadpool.h"

namespace tfo {

class IntraOpPool : public cpu::ThreadPool {
 public:
  explicit IntraOpPool(tf::OpKernelContext* context)
      : threads_(*context->device()->tensorflow_cpu_worker_threads()) {}

  int NumThreads() const override { return threads_.num_threads; }
  void Schedule(std::function<void()> work) override {
    threads_.workers->Schedule(std::move(work));
  }

 private:
  const tf::DeviceBase::CpuWorkerThreads& threads_;
};

inline cpu::Dtype BackendType(tf::DataType type) {
  if (type == tf::DT_DOUBLE) return cpu::Dtype::kFloat64;
  if (type == tf::DT_BFLOAT16) return cpu::Dtype::kBfloat16;
  if (type == tf::DT_HALF) return cpu::Dtype::kFloat16;
  return cpu::Dtype::kFloat32;
}

inline cpu::Indices BackendIndices(const tf::Tensor& indices) {
  return {indices.data(), indices.NumElements(),
          indices.dtype() == tf::DT_INT64};
}

inline cpu::Gradient BackendGradient(const tf::Tensor& values,
                                     const tf::Tensor* indices) {
  if (indices == nullptr) return {values.data(), values.NumElements(), {}};
  int64_t row_size = 1;
  for (int axis = 1; axis < values.dims(); ++axis) {
    row_size *= values.dim_size(axis);
  }
  return {values.data(), row_size, BackendIndices(*indices)};
}

// REGISTER_KERNEL_BUILDER, for a name that is not a literal.
template <class Kernel>
void RegisterKernel(const std::string& op_name, const char* device) {
  tf::kernel_factory::OpKernelRegistrar(
      tf::KernelDefBuilder(op_name.c_str()).Device(device).Build(), op_name,
      [](tf::OpKernelConstruction* context) -> tf::OpKernel* {
        return new Kernel(context);
      });
}

class CpuKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) final {
    try {
      IntraOpPool pool(context);
      OP_REQUIRES_OK(context, Run(context, pool));
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError(
          "Out of memory for an optimizer's scratch space"));
    }
  }

 protected:
  virtual absl::Status Run(tf::OpKernelContext*, cpu::ThreadPool&) = 0;

  template <class Signature>
  static absl::Status CheckSmallInputs(tf::OpKernelContext* context,
                                       const Signature& s) {
    for (const SmallInput& input : s.small_inputs) {
      TF_RETURN_IF_ERROR(
          input.CheckShape(context->input(input.index).shape(), s.group));
    }
    return absl::OkStatus();
  }

  template <class T>
  static T Scalar(tf::OpKernelContext* context, int input) {
    return *static_cast<const T*>(context->input(input).data());
  }
};

}  // namespace tfo

#endif  // TFO_CC_KERNELS_CPU_KERNEL_H_
