// What the CPU kernels share.
#ifndef TFO_CC_KERNELS_CPU_KERNEL_H_
#define TFO_CC_KERNELS_CPU_KERNEL_H_

#include <new>
#include <utility>
#include <vector>

#include "cc/kernels/describe.h"
#include "cc/kernels/host_calls.h"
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

class CpuKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) final {
    try {
      IntraOpPool pool(context);
      OP_REQUIRES_OK(context, Run(context, pool));
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError(kOutOfScratch));
    }
  }

 protected:
  virtual absl::Status Run(tf::OpKernelContext*, cpu::ThreadPool&) = 0;

  static auto Arrays(tf::OpKernelContext* context) {
    return [context](int input) {
      const tf::Tensor& tensor = context->input(input);
      return Array{tensor.data(), tensor.dtype(), tensor.shape()};
    };
  }

  template <class Signature>
  static absl::StatusOr<std::vector<const void*>> Scalars(
      tf::OpKernelContext* context, const Signature& s) {
    std::vector<const void*> scalars;
    for (const SmallInput& input : s.small_inputs) {
      const tf::Tensor& tensor = context->input(input.index);
      TF_RETURN_IF_ERROR(input.CheckShape(tensor.shape(), s.group));
      scalars.push_back(tensor.data());
    }
    return scalars;
  }
};

}  // namespace tfo

#endif  // TFO_CC_KERNELS_CPU_KERNEL_H_
