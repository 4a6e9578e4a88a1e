"""A slot that no pass can serve would overrun memory, so its rule must not compile."""

import subprocess

import pytest
from builds import COMPILER
from places import ROOT

RULE = """
#include "cc/rules/adam.h"
namespace tfo {{
struct Changed : Adam {{
  static constexpr std::array<SlotSpec, 1> kSlots{{{{ {{"slot", "", false, {slot}}} }}}};
}};
constexpr RuleSpec kSpec = Describe<Changed>();
}}
"""


@pytest.mark.parametrize(
    ("slot", "served"),
    [
        ("Extent::kElement, 0.1", True),
        ("Extent::kTableRow", False),
        ("Extent::kMatrixRow", False),
        ("Extent::kVariable", False),
        ("Extent::kElement, 0, Storage::kBool", False),
    ],
)
def test_only_a_slot_that_a_pass_serves_compiles(slot, served):
    command = [*COMPILER, "-std=c++17", f"-I{ROOT}", "-fsyntax-only", "-xc++", "-"]
    done = subprocess.run(command, input=RULE.format(slot=slot), capture_output=True, text=True)
    assert (done.returncode == 0) == served, done.stderr
    assert ("No pass serves" in done.stderr) != served
