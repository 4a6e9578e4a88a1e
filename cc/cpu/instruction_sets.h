// Which of the compiled instruction sets this processor can run.
#ifndef TFO_CC_CPU_INSTRUCTION_SETS_H_
#define TFO_CC_CPU_INSTRUCTION_SETS_H_

#include <string>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tfo::cpu {

// From the baseline up to the best.
inline std::vector<std::string> SupportedInstructionSets() {
#if defined(__x86_64__)
  std::vector<std::string> names{"baseline"};
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  // These also check that the operating system saves the wide registers.
  __builtin_cpu_init();
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    names.push_back("avx2");
    if (__builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq")) {
      names.push_back("avx512");
    }
  }
  return names;
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {"baseline"};
#endif
}

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_INSTRUCTION_SETS_H_
