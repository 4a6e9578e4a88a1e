// Checks of the values that a call is given, for kernels that run on the host.
#ifndef TFO_CC_KERNELS_VALUE_CHECKS_H_
#define TFO_CC_KERNELS_VALUE_CHECKS_H_

#include <string>

#include "cc/cpu/backend.h"
#include "cc/ops/signature.h"

namespace tfo {

// A gradient scale may be anything: it is as finite as the gradients were.
inline absl::Status CheckValues(const RuleSpec& rule,
                                const cpu::Update& update) {
  TF_RETURN_IF_ERROR(CheckCount("step", update.step));
  TF_RETURN_IF_ERROR(
      CheckRange("learning_rate", update.learning_rate, kFinite));
  TF_RETURN_IF_ERROR(CheckRange("clip_value", update.clip_value, kLimit));
  for (int k = 0; k < rule.hyperparameters.size(); ++k) {
    const HyperparameterSpec& spec = rule.hyperparameters[k];
    TF_RETURN_IF_ERROR(
        CheckRange(spec.name, update.hyperparameters[k], spec.range));
  }
  for (const cpu::Variable& variable : update.variables) {
    TF_RETURN_IF_ERROR(
        CheckRange("weight_decay", variable.weight_decay, kNonNegative));
  }
  return absl::OkStatus();
}

inline absl::Status CheckIndices(const std::string& name,
                                 const cpu::Indices& indices, int64_t rows) {
  for (int64_t i = 0; i < indices.count; ++i) {
    if (indices[i] < 0 || indices[i] >= rows) {
      return Invalid("Index ", indices[i], " is out of range for ", name,
                     ", which has ", rows, " rows");
    }
  }
  return absl::OkStatus();
}

}  // namespace tfo

#endif  // TFO_CC_KERNELS_VALUE_CHECKS_H_
