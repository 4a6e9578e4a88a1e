"""A compiler may remove a loop that only prefetches, and no result would show it."""

import re
import subprocess

import toolchain
from builds import COMPILER

SOURCE = """
#include "cc/cpu/stretches.h"
void Fetch(const float* row, long size) { tfo::cpu::PrefetchRow(row, size); }
"""


def test_the_prefetch_of_a_row_survives_optimization():
    flags = [*toolchain.NATIVE.FLAGS, f"-I{toolchain.ROOT}", "-S", "-o", "-", "-xc++", "-"]
    code = subprocess.check_output([*COMPILER, *flags], input=SOURCE, text=True)
    assert re.search(r"\t(prefetcht0|prfm)\t", code)
