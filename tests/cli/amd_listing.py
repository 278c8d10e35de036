"""Compiles and disassembles AMD code objects, and follows the paths through them."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import pytest

from conftest import PROGRAM

LONGEST_QUEUE = 64  # no counter of unfinished accesses goes higher


@dataclass(frozen=True)
class Instruction:
    name: str
    operands: str

    def matches(self, pattern):
        return re.match(pattern, self.name) is not None

    @property
    def lds_accesses_left(self):
        """How many accesses to LDS may be unfinished after it; None if it waits for none."""
        if self.name == "s_waitcnt" and (count := re.search(r"lgkmcnt\((\d+)", self.operands)):
            return int(count[1])
        return int(self.operands, 0) % LONGEST_QUEUE if self.matches(r"s_wait_\w*dscnt") else None

    @property
    def global_reads_left(self):
        """The same for reads of global memory."""
        if self.name == "s_waitcnt" and (count := re.search(r"vmcnt\((\d+)", self.operands)):
            return int(count[1])
        if self.name == "s_wait_loadcnt_dscnt":
            return int(self.operands, 0) >> 8
        return int(self.operands, 0) if self.name == "s_wait_loadcnt" else None


MATRIX = r"v_(mfma|wmma)"
ARITHMETIC = r"v_(?!mfma|wmma)"
BUFFER_READ = r"buffer_load"
BARRIER = r"s_barrier(_signal)?$"
LDS_READ = r"ds_(read|load)"
LDS_WRITE = r"ds_(write|store)"
LDS_SHUFFLE = r"ds_(bpermute|permute|swizzle)"


def count(code, pattern):
    return sum(instruction.matches(pattern) for instruction in code)


class Listing:
    def __init__(self, text):
        self.code, self.labels = [], {}
        for line in text.splitlines():
            if label := re.match(r"\w+ <(\w+)>:", line):
                self.labels[label[1]] = len(self.code)
            elif line.startswith("\t"):
                name, _, operands = line.split("//")[0].strip().partition(" ")
                self.code.append(Instruction(name, operands.strip()))

    @classmethod
    def of_cache_entry(cls, path):
        entry = path.read_bytes()
        command = ["llvm-objdump-22", "-d", "--symbolize-operands", "-"]
        return cls(subprocess.check_output(command, input=entry[entry.index(b"\x7fELF") :]).decode())

    @property
    def kernel(self):
        return next(iter(self.labels))

    @cached_property
    def successors(self):
        def after(at, instruction):
            assert not instruction.matches("s_(setpc|swappc)"), "a jump through a register cannot be followed"
            if instruction.matches("s_c?branch"):
                yield self.labels[instruction.operands]
            if not instruction.matches("s_(branch|endpgm|code_end)") and at + 1 < len(self.code):
                yield at + 1

        return [list(after(at, instruction)) for at, instruction in enumerate(self.code)]

    @cached_property
    def predecessors(self):
        lists = [[] for _ in self.code]
        for at, successors in enumerate(self.successors):
            for successor in successors:
                lists[successor].append(at)
        return lists

    def innermost_loop(self, at):
        """The numbers of the instructions in the innermost loop round this one. What a loop holds besides its entries
        is its inner loops."""

        def reached(edges, within):
            seen, pending = set(), [at]
            while pending:
                new = within.intersection(edges[pending.pop()]) - seen
                seen |= new
                pending += new
            return seen

        loop, within = set(), set(range(len(self.code)))
        while inner := reached(self.successors, within) & reached(self.predecessors, within):
            loop, within = inner, {i for i in inner if inner.issuperset(self.predecessors[i])}
        return loop

    def main_loop(self, pattern):
        """The shortest loop round a barrier that holds such instructions."""
        loops = [sorted(self.innermost_loop(at)) for at, it in enumerate(self.code) if it.matches(BARRIER)]
        codes = [[self.code[at] for at in loop] for loop in loops]
        return min((code for code in codes if count(code, pattern)), key=len)

    def walk(self, state, step, skips_idle_code=True):
        """Every instruction's number, with each state that some path brings to it. Idle code is that which no lane
        is active in."""
        seen, pending = set(), [(0, state)]
        while pending:
            at, state = visit = pending.pop()
            if visit not in seen:
                seen.add(visit)
                state = step(self.code[at], state)
                falls_through = self.code[at].name == "s_cbranch_execz" and not skips_idle_code
                pending += [(successor, state) for successor in ([at + 1] if falls_through else self.successors[at])]
        return seen

    def unsettled_barriers(self):
        """Those that a wave can reach while a read or write of LDS is unfinished. Accesses finish in order, so the
        state is how many shuffles, which count with them, have followed the last one."""

        def step(instruction, age):
            if instruction.matches(LDS_SHUFFLE):
                return None if age is None else min(age + 1, LONGEST_QUEUE)
            if instruction.matches("ds_"):
                return 0
            left = instruction.lds_accesses_left
            return None if age is None or (left is not None and left <= age) else age

        return sorted({at for at, age in self.walk(None, step) if age is not None and self.code[at].matches(BARRIER)})

    def ends_with_unannounced_write(self):
        """Whether a wave can write LDS, and then end with no barrier for others and no read of its own. That is what
        remains of a loop whose barrier was moved above its writes."""

        def step(instruction, has_written):
            if instruction.matches(BARRIER) or instruction.matches(LDS_READ):
                return False
            return has_written or instruction.matches(LDS_WRITE)

        visits = self.walk(False, step, skips_idle_code=False)
        return any(has_written and self.code[at].name == "s_endpgm" for at, has_written in visits)


@cache
def compiled(compiler, arch, line):
    """The listings of a command line's kernels, by "clang" or "hipRTC". None of them may spill or use scratch."""
    if not shutil.which("llvm-objdump-22"):
        pytest.skip("llvm-objdump-22 is not installed")
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "TILEWAVE_CACHE": folder,
            "TILEWAVE_TUNING": f"{folder}/tuning.txt",
            "TILEWAVE_AMD_CLANG": "clang-22" if compiler == "clang" else "",
        }
        command = [PROGRAM, *shlex.split(line), "--arch", arch, "--strict"]
        outcome = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
        if "no compiler" in outcome.stderr or "no clang" in outcome.stderr:
            pytest.skip(f"{compiler} is not installed")
        entries = sorted(Path(folder).glob("*.kernel"))
        assert entries, outcome.stderr
        if compiler == "hipRTC" and b"hipRTC" not in entries[0].read_bytes():
            pytest.skip(f"no hipRTC that knows {arch} is installed")
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return [Listing.of_cache_entry(entry) for entry in entries]
