"""Holds our DLPack declarations against the real header, which PyTorch installs."""

import subprocess
from pathlib import Path

import pytest
import torch

OURS = Path(__file__).parents[2] / "python" / "native" / "dlpack.h"
THEIRS = Path(torch.__file__).parent / "include" / "ATen" / "dlpack.h"

CONSTANTS = {
    "DL_MAJOR_VERSION": "DLPACK_MAJOR_VERSION",
    "DL_CPU": "kDLCPU",
    "DL_CUDA": "kDLCUDA",
    "DL_CUDA_HOST": "kDLCUDAHost",
    "DL_CUDA_MANAGED": "kDLCUDAManaged",
    "DL_ROCM": "kDLROCM",
    "DL_ROCM_HOST": "kDLROCMHost",
    "DL_INT": "kDLInt",
    "DL_FLOAT": "kDLFloat",
    "DL_BFLOAT": "kDLBfloat",
    "DL_E4M3FN": "kDLFloat8_e4m3fn",
    "DL_E4M3FNUZ": "kDLFloat8_e4m3fnuz",
    "DL_E5M2": "kDLFloat8_e5m2",
    "DL_READ_ONLY": "DLPACK_FLAG_BITMASK_READ_ONLY",
    "DL_IS_COPIED": "DLPACK_FLAG_BITMASK_IS_COPIED",
    "sizeof(dl_tensor)": "sizeof(DLTensor)",
    "0": "offsetof(DLManagedTensor, dl_tensor)",
}
MEMBERS = {
    ("dl_tensor", "DLTensor"): {
        "data": "data",
        "device_type": "device.device_type",
        "device_id": "device.device_id",
        "rank": "ndim",
        "type_code": "dtype.code",
        "type_bits": "dtype.bits",
        "type_lanes": "dtype.lanes",
        "extents": "shape",
        "strides": "strides",
        "byte_offset": "byte_offset",
    },
    ("dl_versioned", "DLManagedTensorVersioned"): {"major": "version.major", "flags": "flags", "tensor": "dl_tensor"},
    ("dl_exchange", "DLPackExchangeAPI"): {
        "major": "header.version.major",
        "older": "header.prev_api",
        "describe": "dltensor_from_py_object_no_sync",
        "current_stream": "current_work_stream",
    },
}


def test_declarations_match_the_real_header():
    if not THEIRS.exists() or "DLPackExchangeAPIHeader" not in THEIRS.read_text():
        pytest.skip("this PyTorch has no dlpack.h with the exchange API")
    pairs = list(CONSTANTS.items())
    for (ours, theirs), members in MEMBERS.items():
        for our_member, their_member in members.items():
            for form in "offsetof({}, {})", "sizeof((({} *)0)->{})":
                pairs.append((form.format(ours, our_member), form.format(theirs, their_member)))
    source = f'#include "{OURS}"\n#include "{THEIRS}"\n'
    source += "".join(f'_Static_assert((long){ours} == (long){theirs}, "{ours}");\n' for ours, theirs in pairs)
    compiler = subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=source, text=True, capture_output=True)
    assert compiler.returncode == 0, compiler.stderr
