"""Disassembles AMD code objects, and follows the paths through them."""

import re
import subprocess
from dataclasses import dataclass
from functools import cached_property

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


BARRIER = r"s_barrier(_signal)?$"
LDS_READ = r"ds_(read|load)"
LDS_WRITE = r"ds_(write|store)"
LDS_SHUFFLE = r"ds_(bpermute|permute|swizzle)"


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
