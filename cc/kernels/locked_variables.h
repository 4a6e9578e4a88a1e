// Exclusive access to all the variables of one op call.
#ifndef TFO_CC_KERNELS_LOCKED_VARIABLES_H_
#define TFO_CC_KERNELS_LOCKED_VARIABLES_H_

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "cc/ops/signature.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace tfo {

// TensorFlow's own helpers take quadratic time, accept a variable twice, and
// for sparse updates make every later read of the variable a copy.
class LockedVariables {
 public:
  LockedVariables(tf::OpKernelContext* context, const Group& group)
      : context_(context), group_(group) {}
  LockedVariables(const LockedVariables&) = delete;
  ~LockedVariables() {
    for (tf::Var* variable : locked_) variable->mu()->unlock();
  }

  // Looks up the next list of inputs: `var` if `name` is null.
  absl::Status Add(const char* name) {
    lists_.push_back(name);
    for (int i = 0; i < group_.size(); ++i) {
      const int input = variables_.size();
      const tf::Tensor& handle = context_->input(input);
      if (handle.NumElements() != 1 || !handle.IsInitialized()) {
        return Invalid("The handle of ", Name(input), " has shape ",
                       handle.shape().DebugString(), ", but must be a scalar");
      }
      const absl::Status status = tf::LookupResource(
          context_, *static_cast<const tf::ResourceHandle*>(handle.data()),
          &variables_.emplace_back());
      if (!status.ok()) return Uninitialized(input, status.message());
    }
    return absl::OkStatus();
  }

  // In address order, as all of TensorFlow does, so that ops cannot deadlock.
  absl::Status Lock() {
    std::vector<std::pair<tf::Var*, int>> order;
    order.reserve(variables_.size());
    for (const auto& variable : variables_) {
      order.emplace_back(variable.get(), order.size());
    }
    std::sort(order.begin(), order.end());
    for (size_t i = 1; i < order.size(); ++i) {
      if (order[i - 1].first == order[i].first) {
        return Invalid("One variable is listed twice: as ",
                       Name(order[i - 1].second), " and as ",
                       Name(order[i].second));
      }
    }
    locked_.reserve(order.size());
    for (const auto& [variable, input] : order) {
      variable->mu()->lock();
      locked_.push_back(variable);
      if (!variable->is_initialized || !variable->tensor()->IsInitialized()) {
        return Uninitialized(input, "It has no value.");
      }
    }
    return absl::OkStatus();
  }

  const tf::Tensor& operator[](int input) const {
    return *variables_[input]->tensor();
  }

  // A buffer that no value read earlier shares. Copies only if one does.
  absl::Status Writable(int input, void** data) {
    tf::Tensor& tensor = *variables_[input]->tensor();
    if (tensor.NumElements() > 0 && !tensor.RefCountIsOne()) {
      tf::AllocatorAttributes attributes;
      attributes.set_gpu_compatible(true);
      attributes.set_nic_compatible(true);
      tf::Tensor copy;
      TF_RETURN_IF_ERROR(context_->allocate_temp(tensor.dtype(), tensor.shape(),
                                                 &copy, attributes));
      std::memcpy(copy.data(), tensor.data(), tensor.TotalBytes());
      tensor = std::move(copy);
    }
    *data = tensor.data();
    return absl::OkStatus();
  }

 private:
  std::string Name(int input) const {
    return group_.Name(input % group_.size(), lists_[input / group_.size()]);
  }

  absl::Status Uninitialized(int input, absl::string_view detail) const {
    return absl::FailedPreconditionError(
        absl::StrCat("Cannot update ", Name(input),
                     ": it is uninitialized or out of reach. ", detail));
  }

  tf::OpKernelContext* const context_;
  const Group& group_;
  std::vector<const char*> lists_;
  std::vector<tf::core::RefCountPtr<tf::Var>> variables_;
  std::vector<tf::Var*> locked_;
};

}  // namespace tfo

#endif  // TFO_CC_KERNELS_LOCKED_VARIABLES_H_
