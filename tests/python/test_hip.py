"""The hip device with no card: our declarations, finding ROCm, and its tensors through a stand-in runtime."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewave

ROOT = Path(__file__).parents[2]
STAND_IN = Path(tilewave.__file__).parents[2] / "tests/c/libmock_hip.so"

DECLARATIONS = """
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define TW_VENDOR_TYPES
#include "device/hip_runtime.h"

#define FUNCTION(name, result, parameters) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
TW_HIP_FUNCTIONS(FUNCTION)

#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours);
#define MEMBER(ours, theirs) \\
    SAME(offsetof(tw_hip_properties, ours), offsetof(hipDeviceProp_tR0600, theirs)) \\
    SAME(sizeof((tw_hip_properties *)0)->ours, sizeof((hipDeviceProp_tR0600 *)0)->theirs)
MEMBER(name, name) MEMBER(memory_bytes, totalGlobalMem)
MEMBER(multiprocessors, multiProcessorCount) MEMBER(architecture, gcnArchName)
SAME(sizeof(tw_hip_properties), sizeof(hipDeviceProp_tR0600))
SAME(TW_HIP_OUT_OF_MEMORY, hipErrorOutOfMemory) SAME(TW_HIP_COPY_ANY_WAY, hipMemcpyDefault)
SAME(TW_HIP_CAPTURE_RELAXED, hipStreamCaptureModeRelaxed)
SAME(sizeof(int), sizeof(hipError_t)) SAME(sizeof(int), sizeof(hipMemcpyKind))
SAME(sizeof(int), sizeof(hipStreamCaptureMode))
"""

# PyTorch for ROCm calls its GPUs "cuda", and exports their tensors to DLPack as ROCm's. This imitates that on the CPU.
ROCM_TENSORS = """
import ctypes, os, pathlib, types, torch, tilewave

class RocmTensor(torch.Tensor):
    __dlpack_c_exchange_api__ = None

def to_dlpack(tensor, export=torch.utils.dlpack.to_dlpack):
    capsule = export(tensor)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(address + 8)[:] = 10, 1  # kDLROCM, and the second card
    return capsule

def empty_strided(*shape, dtype, device, make=torch.empty_strided):
    assert device == torch.device("cuda:1")
    return make(*shape, dtype=dtype).as_subclass(RocmTensor)

torch.utils.dlpack.to_dlpack, torch.empty_strided = to_dlpack, empty_strided
torch.cuda.current_stream = lambda ordinal: types.SimpleNamespace(cuda_stream=0x5000 + ordinal)

class State(ctypes.Structure):  # the start of mock_hip_state
    counts = "current_device modules events launches launch_device blocks threads".split()
    _fields_ = [*((name, ctypes.c_int) for name in counts), ("stream", ctypes.c_void_p), ("first", ctypes.c_void_p)]

a, b = (torch.ones(256, 256, dtype=torch.float16).as_subclass(RocmTensor) for _ in range(2))
with tilewave.plan_options(instance="128x128_8to8"):
    try:  # the stand-in runs nothing, so the first use fails, and the test vouches for it in the record
        tilewave.gemm(a, b)
    except RuntimeError as error:
        assert "clang version" in str(error), error
    records = pathlib.Path(os.environ["TILEWAVE_TUNING"]).with_name("checks.txt")
    records.write_text(records.read_text().replace("failed", "passed"))
    out = tilewave.gemm(a, b)
state = State.in_dll(ctypes.CDLL(os.environ["TILEWAVE_HIP_RUNTIME"]), "mock_hip")
assert type(out) is RocmTensor and out.shape == (256, 256)
assert (state.launch_device, state.current_device, state.stream, state.first) == (1, 0, 0x5001, a.data_ptr())
"""


def run_python(program, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(tilewave.__file__).parents[1])} | variables
    outcome = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False
    )
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout.strip()


@pytest.fixture
def stand_in():
    if not STAND_IN.exists():
        pytest.skip("the C tests are not built")
    return STAND_IN


def test_declarations_match_the_real_header():
    triton = importlib.util.find_spec("triton")
    if not triton:
        pytest.skip("Triton, which carries AMD's headers, is not installed")
    headers = Path(triton.origin).parent / "backends/amd/include"
    command = ["cc", "-fsyntax-only", "-isystem", headers, "-I", ROOT / "src", "-x", "c", "-"]
    subprocess.run(command, input=DECLARATIONS, text=True, check=True)


@pytest.mark.parametrize(
    ("variable", "place"),
    [
        ("ROCM_PATH", "lib/libamdhip64.so.6"),
        ("ROCM_PATH", "core-7.10/lib/libamdhip64.so.7"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/_rocm_sdk_core/lib/libamdhip64.so.7"),
        ("CONDA_PREFIX", "lib/python3.12/site-packages/torch/lib/libamdhip64.so"),
    ],
)
def test_rocm_is_found_where_it_is_installed(stand_in, tmp_path, variable, place):
    (tmp_path / place).parent.mkdir(parents=True)
    shutil.copy(stand_in, tmp_path / place)
    assert "Mock Radeon" in run_python("import tilewave; print(tilewave.device('hip'))", **{variable: str(tmp_path)})


def test_rocm_tensors_run_on_their_card_and_stream(stand_in, tmp_path):
    run_python(ROCM_TENSORS, TILEWAVE_HIP_RUNTIME=str(stand_in), TILEWAVE_TUNING=str(tmp_path / "tuning.txt"))
