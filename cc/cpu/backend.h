// The CPU back end's interface: plain pointers, no TensorFlow. The caller has
// validated every size and index. A function may throw std::bad_alloc, but only
// before it writes to a variable.
#ifndef TFO_CC_CPU_BACKEND_H_
#define TFO_CC_CPU_BACKEND_H_

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "cc/rules/registry.h"

namespace tfo::cpu {

// Threads to borrow.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int NumThreads() const = 0;
  // Need not ever run `work` promptly: the caller never waits for it to start.
  virtual void Schedule(std::function<void()> work) = 0;
};

// State is float64 for float64 variables and float32 for all others.
enum class Dtype { kFloat32, kFloat64, kBfloat16, kFloat16 };

// A list of rows, in any order and with repeats.
struct Indices {
  const void* data = nullptr;
  int64_t count = 0;
  bool is_int64 = false;

  int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[i]
                    : static_cast<const int32_t*>(data)[i];
  }
};

struct Gradient {
  const void* values = nullptr;
  int64_t row_size = 0;  // A dense gradient is one row.
  Indices indices;       // Of a sparse gradient.
};

struct Variable {
  void* weights = nullptr;
  std::array<void*, kMaxSlots> slots{};  // Null where absent.
  int64_t size = 0;
  int64_t height = 1, width = 1;  // The last two axes, if factored.
  Gradient gradient;
  double gradient_scale = 1;
  double weight_decay = 0;
  bool exempt = false;
};

enum class Mode {
  kDense,
  kSparse,  // Rows that are not listed have a zero gradient.
  kLazy,    // Rows that are not listed are left alone.
};

struct Update {
  Dtype dtype = Dtype::kFloat32;
  Dtype gradient_dtype = Dtype::kFloat32;  // `dtype`, or that of the state.
  Mode mode = Mode::kDense;
  bool factored = false;
  int64_t step = 1;
  double learning_rate = 0;
  double clip_value = kInfinity;
  std::array<double, kMaxHyperparameters> hyperparameters{};
  std::array<bool, kMaxOptions> options{};
  std::vector<Variable> variables;
};

struct SlowPair {
  void* fast = nullptr;
  void* slow = nullptr;
  int64_t size = 0;
  // If given, only marked rows are synced, and their marks are cleared.
  bool* touched = nullptr;
  int64_t num_rows = 0;
  // For prepare_slow alone.
  bool* started = nullptr;
  bool mark_all = false;
  Indices rows_to_mark;
};

// The kernels for one instruction set.
struct Backend {
  // In the order of AllRules.
  std::array<void (*)(const Update&, ThreadPool&), kNumRules> apply;
  // Repeated indices are summed first.
  void (*squared_norms)(Dtype, bool sparse, const std::vector<Gradient>&,
                        double* norms, ThreadPool&);
  // Copies fast to slow unless started, and marks rows. Ignores a bad index.
  void (*prepare_slow)(Dtype, const std::vector<SlowPair>&, ThreadPool&);
  void (*sync)(Dtype, const std::vector<SlowPair>&, double slow_step_size,
               ThreadPool&);
};

// The best that this processor runs, unless TfoUseInstructionSet chose another.
// Exported for the XLA library.
extern "C" __attribute__((visibility("default"))) const Backend*
TfoActiveBackend();
inline const Backend& ActiveBackend() { return *TfoActiveBackend(); }

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_BACKEND_H_
