// Reading and checking the values that a call is given, where they are in host
// memory. `scalars` are an op's small inputs, in order.
#ifndef TFO_CC_KERNELS_HOST_CALLS_H_
#define TFO_CC_KERNELS_HOST_CALLS_H_

#include <optional>
#include <string_view>
#include <vector>

#include "cc/cpu/backend.h"
#include "cc/ops/signature.h"
#include "cc/rules/lookahead.h"
#include "tensorflow/core/platform/statusor.h"

namespace tfo {

inline constexpr char kOutOfScratch[] =
    "Out of memory for an optimizer's scratch space";

template <class T>
T At(const void* data, int i = 0) {
  return static_cast<const T*>(data)[i];
}

// Fills the scalars of `update`, and returns whether to skip it.
inline absl::StatusOr<bool> ReadScalars(const RuleSpec& rule,
                                        const std::vector<const void*>& scalars,
                                        cpu::Update* update) {
  auto next = scalars.begin();
  const auto read = [&](const char* name, const Interval& range, double* to) {
    *to = At<double>(*next++);
    return CheckRange(name, *to, range);
  };
  update->step = At<int64_t>(*next++);
  TF_RETURN_IF_ERROR(CheckCount("step", update->step));
  TF_RETURN_IF_ERROR(read("learning_rate", kFinite, &update->learning_rate));
  for (int k = 0; k < rule.hyperparameters.size(); ++k) {
    const HyperparameterSpec& spec = rule.hyperparameters[k];
    TF_RETURN_IF_ERROR(
        read(spec.name, spec.range, &update->hyperparameters[k]));
  }
  const void *decays = *next++, *scales = *next++;
  for (size_t i = 0; i < update->variables.size(); ++i) {
    cpu::Variable& variable = update->variables[i];
    variable.weight_decay = At<double>(decays, i);
    // Not checked: a scale is as finite as the gradients that it came from.
    variable.gradient_scale = At<double>(scales, i);
    TF_RETURN_IF_ERROR(
        CheckRange("weight_decay", variable.weight_decay, kNonNegative));
  }
  TF_RETURN_IF_ERROR(read("clip_value", kLimit, &update->clip_value));
  return At<bool>(*next);
}

// Lookahead's step size if this is a sync step.
inline absl::StatusOr<std::optional<double>> DueStepSize(
    const std::vector<const void*>& scalars) {
  const auto step = At<int64_t>(scalars[0]), period = At<int64_t>(scalars[1]);
  const auto step_size = At<double>(scalars[2]);
  TF_RETURN_IF_ERROR(CheckCount("sync_period", period));
  TF_RETURN_IF_ERROR(CheckRange("slow_step_size", step_size, kFraction));
  // A wrapped optimizer that skipped its first update is still at step 0.
  if (At<bool>(scalars[3])) return std::nullopt;
  TF_RETURN_IF_ERROR(CheckCount("step", step));
  if (!lookahead::IsSyncStep(step, period)) return std::nullopt;
  return step_size;
}

inline absl::Status CheckIndices(std::string_view name,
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

#endif  // TFO_CC_KERNELS_HOST_CALLS_H_
