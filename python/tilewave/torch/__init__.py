"""Tilewave for PyTorch: a backend for torch.compile, `optimize` for eager models, and drop-in functions."""

from . import _transformers
from ._backend import Backend, backend
from ._causal_conv import causal_conv1d_fn, causal_conv1d_update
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
from ._experts import grouped_mm
from ._functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, linear
from ._gated_norm import RMSNormGated, rmsnorm_fn
from ._mamba import mamba_chunk_scan_combined, selective_state_update
from ._mamba_layer import mamba_split_conv1d_scan_combined
from ._optimize import optimize, restore
from ._report import Report
from .attention import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache, scaled_dot_product_attention

_transformers.register()

__all__ = [
    "Backend",
    "RMSNormGated",
    "Report",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "backend",
    "batch_norm",
    "causal_conv1d_fn",
    "causal_conv1d_update",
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
    "grouped_mm",
    "layer_norm",
    "linear",
    "log_softmax",
    "mamba_chunk_scan_combined",
    "mamba_split_conv1d_scan_combined",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "optimize",
    "restore",
    "rms_norm",
    "rmsnorm_fn",
    "scaled_dot_product_attention",
    "selective_state_update",
    "softmax",
]
