// The variables of one update, as its kernels find them.
#ifndef TFO_CUDA_TENSORS_CUH_
#define TFO_CUDA_TENSORS_CUH_

#include <vector>

#include "cuda/rows.cuh"

namespace tfo::gpu {

struct Tensor {
  void* weights;
  void* slots[kMaxSlots];
  int64_t size;
  Rows rows;
  int first_block, num_blocks;  // Of the passes over its elements.
  bool aligned, exempt;
  uint32_t position;  // Its low bits, which are all that the noise takes.

  void TakeBlocks(Ranges& blocks, int64_t count) {
    first_block = blocks.Add(count);
    num_blocks = static_cast<int>(count);
  }

  TFO_DEVICE int64_t Covered() const {
    return rows.Covered(size, rows.row_size);
  }
  TFO_DEVICE int64_t Counted() const {
    return rows.Counted(size, rows.row_size);
  }
};

template <class Rule>
GradientRows ReadRows(const call::Apply& call, Queue& queue) {
  std::vector<Gradient> gradients;
  for (const Variable& variable : call.variables)
    gradients.push_back(variable.gradient);
  return ReadRows(call.gradient_dtype, call.mode, gradients,
                  Rule::kUsesNorms ? Summing::kAhead : Summing::kInVisit, {},
                  queue);
}

// Whether a slot allows packs of the widest kind.
inline bool IsAligned(const void* slot, SlotSpec spec,
                      const call::Apply& call) {
  spec = AsCalled(spec, call.rowwise, call.bfloat16_state);
  if (spec.extent == Extent::kTableRow) return true;
  return spec.storage == Storage::kBfloat16 ? IsAligned(slot, Dtype::kBfloat16)
                                            : IsAligned(slot);
}

// Without the blocks, which depend on the kind of pass.
inline std::vector<Tensor> DescribeTensors(const call::Apply& call,
                                           const GradientRows& gradients) {
  const List<SlotSpec> specs = AllRules::kSpecs[call.rule_index].slots;
  std::vector<Tensor> tensors(call.variables.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Variable& variable = call.variables[i];
    Tensor& tensor = tensors[i];
    tensor.weights = variable.weights;
    tensor.size = variable.size;
    tensor.rows = gradients.rows[i];
    tensor.exempt = variable.exempt;
    tensor.position = static_cast<uint32_t>(variable.position);
    tensor.aligned = IsAligned(variable.weights, call.dtype) &&
                     IsAligned(tensor.rows, gradients.dtype);
    for (int k = 0; k < specs.size(); ++k) {
      tensor.slots[k] = variable.slots[k];
      tensor.aligned &= IsAligned(variable.slots[k], specs[k], call);
    }
  }
  return tensors;
}

// The most elements that a step can walk.
inline int64_t MostElements(const Variable& variable, Mode mode) {
  return mode == Mode::kLazy
             ? MostRows(variable.gradient) * variable.gradient.row_size
             : variable.size;
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_TENSORS_CUH_
