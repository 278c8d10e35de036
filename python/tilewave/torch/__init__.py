"""Tilewave for PyTorch: a backend for torch.compile, `optimize` for eager models, and drop-in functions."""

from ._backend import Backend, backend
from ._functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, linear
from ._mamba import mamba_chunk_scan_combined, selective_state_update
from ._optimize import optimize, restore
from ._report import Report

__all__ = [
    "Backend",
    "Report",
    "backend",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "linear",
    "mamba_chunk_scan_combined",
    "optimize",
    "restore",
    "selective_state_update",
]
