// What a lowering tells its custom call's handler. One description serves both
// ends: Transfer() writes the fields to a list of integers, or reads them back.
#ifndef TFO_CC_XLA_CALL_FORMAT_H_
#define TFO_CC_XLA_CALL_FORMAT_H_

#include <cstdint>
#include <vector>

#include "cc/cpu/backend.h"

namespace tfo::call {

// An archive has Number(x), Pointer(p) for a place in an operand, and
// Size(vector).

template <class Archive>
void Transfer(Archive& a, const void*& pointer) {
  a.Pointer(pointer);
}

template <class Archive>
void Transfer(Archive& a, cpu::Indices& indices) {
  a.Pointer(indices.data);
  a.Number(indices.count);
  a.Number(indices.is_int64);
}

template <class Archive>
void Transfer(Archive& a, cpu::Gradient& gradient) {
  a.Pointer(gradient.values);
  a.Number(gradient.row_size);
  Transfer(a, gradient.indices);
}

template <class Archive>
void Transfer(Archive& a, cpu::Variable& variable) {
  a.Pointer(variable.weights);
  for (void*& slot : variable.slots) a.Pointer(slot);
  a.Number(variable.size);
  a.Number(variable.height);
  a.Number(variable.width);
  a.Number(variable.exempt);
  Transfer(a, variable.gradient);
}

template <class Archive>
void Transfer(Archive& a, cpu::SlowPair& pair) {
  a.Pointer(pair.fast);
  a.Pointer(pair.slow);
  a.Pointer(pair.touched);
  a.Pointer(pair.started);
  a.Number(pair.size);
  a.Number(pair.num_rows);
  a.Number(pair.mark_all);
  Transfer(a, pair.rows_to_mark);
}

// The indices into one table.
struct Lookup {
  cpu::Indices indices;
  int64_t rows = 0;
};

template <class Archive>
void Transfer(Archive& a, Lookup& lookup) {
  Transfer(a, lookup.indices);
  a.Number(lookup.rows);
}

template <class Archive, class Item>
void Transfer(Archive& a, std::vector<Item>& items) {
  a.Size(items);
  for (Item& item : items) Transfer(a, item);
}

// In each call, `scalars` are the op's small inputs, in order.

struct Apply {
  static constexpr char kTarget[] = "tfo_apply";
  int rule_index = 0;
  cpu::Update update;
  std::vector<Lookup> lookups;
  std::vector<const void*> scalars;

  template <class Archive>
  void Fields(Archive& a) {
    a.Number(rule_index);
    a.Number(update.dtype);
    a.Number(update.gradient_dtype);
    a.Number(update.mode);
    a.Number(update.factored);
    for (bool& option : update.options) a.Number(option);
    Transfer(a, update.variables);
    Transfer(a, lookups);
    Transfer(a, scalars);
  }
};

struct Lookahead {
  static constexpr char kTarget[] = "tfo_lookahead";
  bool is_sync = false;
  cpu::Dtype dtype = cpu::Dtype::kFloat32;
  std::vector<cpu::SlowPair> pairs;
  std::vector<const void*> scalars;

  template <class Archive>
  void Fields(Archive& a) {
    a.Number(is_sync);
    a.Number(dtype);
    Transfer(a, pairs);
    Transfer(a, scalars);
  }
};

struct SquaredNorms {
  static constexpr char kTarget[] = "tfo_squared_norms";
  cpu::Dtype dtype = cpu::Dtype::kFloat32;
  bool sparse = false;
  std::vector<cpu::Gradient> gradients;

  template <class Archive>
  void Fields(Archive& a) {
    a.Number(dtype);
    a.Number(sparse);
    Transfer(a, gradients);
  }
};

struct CheckedCount {
  static constexpr char kTarget[] = "tfo_checked_count";
  std::vector<Lookup> lookups;
  std::vector<const void*> scalars;

  template <class Archive>
  void Fields(Archive& a) {
    Transfer(a, lookups);
    Transfer(a, scalars);
  }
};

inline constexpr int64_t kNullOperand = -1;

}  // namespace tfo::call

#endif  // TFO_CC_XLA_CALL_FORMAT_H_
