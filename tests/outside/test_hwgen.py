"""The table generator, on a small header whose layout GCC works out independently."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

pytestmark = pytest.mark.slow

HEADER = """
#define CONTROL             0x110
#define CONTROL_MODE        6:4
#define QMD_ADDRESS(i)      MW((1055+(i)*64):(1024+(i)*64))
#define ENTRY(i)            (CONTROL+(i)*8)
#define VALID               (1ULL << 0)
#define LOWEST              (-5)
enum colour { RED = CONTROL + 1, GREEN };
#pragma pack(push, 2)
typedef struct {
  uint8_t tag;
  union { uint32_t word; struct { uint32_t low : 11, high : 13; }; };
  struct { uint16_t id; uint64_t values[3]; } rows[4];
  uint32_t rest[];
} Sample;
#pragma pack(pop)
struct Broken { uint32_t first; Undeclared second; };
"""
CHECK = """
#include "generated/t/sample.hpp"
using namespace baregpu::hw;
static_assert(t::CONTROL_MODE.mask() == 0x70 && t::QMD_ADDRESS(2) == Bits{1152, 32} && t::ENTRY(2) == 0x120);
static_assert(~t::VALID == 0xfffffffffffffffe && t::LOWEST == -5 && t::GREEN == 0x112);
#include <stdint.h>
#include "sample.h"
static_assert(t::Sample::size_of == sizeof(Sample) && t::Sample::rest[5].offset == offsetof(Sample, rest[5]));
static_assert(t::Sample::rows::values[3][1].offset == offsetof(Sample, rows[3].values[1]));
constexpr Member high = t::Sample::high;
static_assert(8 * high.offset + high.bits.shift == 8 * offsetof(Sample, word) + 11 && high.bits.width == 13);
"""


@pytest.fixture
def generate(tmp_path):
    (tmp_path / "linux").mkdir()
    (tmp_path / "linux/Makefile").write_text("VERSION = 1\nPATCHLEVEL = 2\n")
    (tmp_path / "linux/sample.h").write_text(HEADER)
    allow_list = tmp_path / "generated/allow/t/sample.txt"
    allow_list.parent.mkdir(parents=True)

    def run(directives, *options):
        allow_list.write_text("from linux\nnamespace t\ninclude sample.h\n" + directives)
        command = [sys.executable, "-B", "-m", "hw_generator", "--sources", tmp_path, *options, allow_list]
        return subprocess.run(
            command, env=os.environ | {"PYTHONPATH": ROOT / "scripts"}, capture_output=True, text=True
        )

    return run


def test_generated_facts_agree_with_gcc(generate, tmp_path):
    directives = "constants *\nstructs Sample"
    assert generate(directives, "--check").returncode == 1
    assert generate(directives).returncode == 0
    assert generate(directives, "--check").returncode == 0
    (tmp_path / "sample.h").write_text(HEADER.partition("struct Broken")[0])
    (tmp_path / "check.cpp").write_text(CHECK)
    subprocess.run(["g++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", tmp_path / "check.cpp"], check=True)


@pytest.mark.parametrize(
    ("directives", "cause"),
    [("structs Broken", "Undeclared"), ("constants TYPO*", "nothing matches TYPO*"), ("constant VALID", "unknown")],
)
def test_a_bad_list_is_refused(generate, tmp_path, directives, cause):
    result = generate(directives)
    assert result.returncode == 1 and cause in result.stderr
    assert not (tmp_path / "generated/t").exists()
