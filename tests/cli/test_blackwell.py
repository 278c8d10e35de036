"""No card has run sm100's kernels, so their machine code is read instead."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

LARGE = "--m 4096 --n 4096 --k 4096 --layout nt"
RING = {"UTMALDG", "UTCBAR", "LDTM", "UTCATOMSWS"}  # TMA, commits, reads of tensor memory, and its allocation
ELSEWHERE = {"HMMA", "IMMA", "QMMA", "HGMMA", "LDL", "STL"}  # other tiers' multiplies, and spills


@pytest.fixture
def nvdisasm():
    found = shutil.which("nvdisasm") or next(Path(sysconfig.get_path("purelib")).glob("*/**/bin/nvdisasm"), None)
    return found or pytest.skip("nvdisasm is not installed")


def listing_of(tilewave, nvdisasm, line):
    outcome = tilewave(line, TILEWAVE_CACHE=str(tilewave.folder / "cache"))
    assert outcome.status == 0, outcome.out + outcome.err
    listing = ""
    for entry in (tilewave.folder / "cache").rglob("*"):
        if entry.is_file() and b"\x7fELF" in (data := entry.read_bytes()):
            (cubin := tilewave.folder / "kernel.cubin").write_bytes(data[data.index(b"\x7fELF") :])
            listing += subprocess.run([nvdisasm, "-c", cubin], check=True, capture_output=True, text=True).stdout
    return listing


def instructions_of(listing):
    """Each with all of its modifiers, and with each shorter run of them."""
    names = [name.split(".") for name in re.findall(r"\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)", listing)]
    return {".".join(name[:end]) for name in names for end in range(1, len(name) + 1)}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"gemm {LARGE} --dtype bf16 --instance tensor_128x256_pair", "UTCHMMA.2CTA UTCBAR.2CTA.MULTICAST"),
        (f"gemm {LARGE} --dtype f8e4m3 --instance tensor_128x256", "UTCQMMA"),
        (f"gemm {LARGE} --dtype i8 --instance tensor_128x256", "UTCIMMA"),
        ("conv --n 8 --c 256 --k 256 --size 56x56 --filter 3x3 --instance tensor_128x256", "UTCHMMA UTMALDG.4D.IM2COL"),
        ("attention --heads 16 --q-length 4096 --head-dim 128 --mask causal --instance tensor_256x64", "UTCHMMA STTM"),
        ("ssd --length 4096 --heads 80 --head-dim 64 --state 128 --instance tensor_64", "UTCHMMA STTM"),
    ],
)
def test_sums_stay_in_tensor_memory(tilewave, compiler, nvdisasm, line, expected):
    found = instructions_of(listing_of(tilewave, nvdisasm, f"{line} --arch sm100"))
    assert found >= RING | set(expected.split())
    assert not found & ELSEWHERE


def test_geforce_loads_by_tma_and_multiplies_in_registers(tilewave, compiler, nvdisasm):
    found = instructions_of(listing_of(tilewave, nvdisasm, f"gemm {LARGE} --dtype bf16 --arch sm120"))
    assert found >= {"UTMALDG", "HMMA", "LDSM"}
    assert not found & {"LDL", "STL"}
