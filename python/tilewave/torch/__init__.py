"""Tilewave for PyTorch: a backend for torch.compile, `optimize` for eager models, and drop-in functions."""

from . import _transformers
from ._backend import Backend, backend
from ._eager.drop_ins import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    batch_norm,
    group_norm,
    layer_norm,
    log_softmax,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    rms_norm,
    softmax,
)
from ._functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, linear
from ._mamba import mamba_chunk_scan_combined, selective_state_update
from ._optimize import optimize, restore
from ._report import Report
from .attention import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache, scaled_dot_product_attention

_transformers.register()

__all__ = [
    "Backend",
    "Report",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "backend",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "group_norm",
    "layer_norm",
    "linear",
    "log_softmax",
    "mamba_chunk_scan_combined",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "optimize",
    "restore",
    "rms_norm",
    "scaled_dot_product_attention",
    "selective_state_update",
    "softmax",
]
