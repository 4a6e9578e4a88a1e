// Picks the kernels for this processor at run time.
#include <algorithm>
#include <atomic>
#include <string>

#include "cc/cpu/backend.h"
#include "cc/cpu/instruction_sets.h"

namespace tfo::cpu {

namespace baseline {
extern const Backend kBackend;
}
namespace avx2 {
extern const Backend kBackend;
}
namespace avx512 {
extern const Backend kBackend;
}

namespace {

const Backend* BackendFor([[maybe_unused]] const std::string& name) {
#if defined(__x86_64__)
  if (name == "avx512") return &avx512::kBackend;
  if (name == "avx2") return &avx2::kBackend;
#endif
  return &baseline::kBackend;
}

std::atomic<const Backend*>& Active() {
  static std::atomic<const Backend*> active{
      BackendFor(SupportedInstructionSets().back())};
  return active;
}

}  // namespace

const Backend* TfoActiveBackend() { return Active().load(); }

// Called from Python. Returns false if this processor cannot run `name`.
extern "C" __attribute__((visibility("default"))) bool TfoUseInstructionSet(
    const char* name) {
  const auto names = SupportedInstructionSets();
  if (std::find(names.begin(), names.end(), name) == names.end()) return false;
  Active().store(BackendFor(name));
  return true;
}

}  // namespace tfo::cpu
