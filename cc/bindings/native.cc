// A private Python module that needs no TensorFlow, so the loader can ask it
// about the build before it risks loading the op library.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cc/cpu/instruction_sets.h"

PYBIND11_MODULE(_native, module) {
  module.attr("tensorflow_version") = TFO_TENSORFLOW_VERSION;
  module.attr("compiler") = __VERSION__;
  module.def("instruction_sets", &tfo::cpu::SupportedInstructionSets,
             "Those that this processor runs, from the baseline up.");
}
