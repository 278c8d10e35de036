import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("TILEWAVE_PROGRAM", ROOT / "build/tilewave"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def results(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Program:
    """Runs `tilewave` in a folder of its own, with its own tuning records."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"TILEWAVE_TUNING": str(folder / "tuning.txt")}

    def start(self, line, stderr=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [PROGRAM, *shlex.split(line)],
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )

    def __call__(self, line, stdin="", **variables):
        process = self.start(line, **variables)
        out, err = process.communicate(stdin if isinstance(stdin, bytes) else stdin.encode(), timeout=600)
        outcome = Outcome(process.returncode, out.decode(), err.decode(errors="replace"))
        assert outcome.status in (0, 1, 2), outcome.err
        assert "Sanitizer" not in outcome.err
        assert "runtime error" not in outcome.err
        return outcome

    def verify(self, line, stdin="", device="cpu", **variables):
        """The results of a run that must be right."""
        outcome = self(f"{line} --device {device} --time-ms 0 --json", stdin, **variables)
        assert outcome.status == 0, outcome.out + outcome.err
        assert {result["verdict"] for result in outcome.results} == {"right"}
        return outcome.results

    def refuses(self, line, stdin=""):
        """The message of a run that must be refused."""
        outcome = self(f"{line} --device cpu", stdin)
        assert outcome.status == 2, outcome.out + outcome.err
        return outcome.err


@pytest.fixture
def tilewave(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def workloads():
    return ROOT / "bench/workloads"


@pytest.fixture
def compiler(tilewave):
    outcome = tilewave("gemm --m 256 --n 256 --k 256 --arch sm90")
    if outcome.status == 2 and "nvrtc" in outcome.err.lower():
        pytest.skip("NVRTC is not installed")
