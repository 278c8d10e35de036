"""Layer, RMS, group and batch norm, and their gradients. docs/norm.md has the details."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

from ._functions import function

Axes: TypeAlias = int | Sequence[int]

_forward, _backward = function("norm"), function("norm_backward")


class Options(TypedDict, total=False):
    """A norm returns `out`, or if more is asked for a tuple: `out`, `kept`, the mean, `rstd`, `scales`."""

    out: Any
    out_dtype: object
    prologue: str | None
    epilogue: str | None
    operands: dict[str, Any] | None
    kept: Any  # where the prologue's result goes
    return_kept: bool
    return_scales: bool
    scale_block: int
    device: str | None


class BackwardOptions(TypedDict, total=False):
    out: Any
    out_dtype: object
    dweight: Any
    dbias: Any
    weight_dtype: object  # of new gradients, where there is no weight
    device: str | None


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    axes: Axes = -1,
    eps: float = 1e-5,
    return_statistics: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Gives `x` a mean of 0 and a variance of 1 along `axes`, whose shape `weight` and `bias` have."""
    saves = return_statistics
    return _forward(
        op="layer", x=x, weight=weight, bias=bias, axes=axes, eps=eps,
        return_saved_mean=saves, return_saved_rstd=saves, **options,
    )  # fmt: skip


def rms_norm(
    x: Any,
    weight: Any = None,
    *,
    axes: Axes = -1,
    eps: float = 1e-6,
    return_statistics: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Divides `x` by its root mean square along `axes`. Its only statistic is `rstd`."""
    return _forward(op="rms", x=x, weight=weight, axes=axes, eps=eps, return_saved_rstd=return_statistics, **options)


def group_norm(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    return_statistics: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Normalizes each image's groups of channels. `x` is (N, C, *size), and with C groups this is instance norm."""
    saves = return_statistics
    return _forward(
        op="group", x=x, groups=groups, weight=weight, bias=bias, eps=eps,
        return_saved_mean=saves, return_saved_rstd=saves, **options,
    )  # fmt: skip


def batch_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    mean: Any = None,
    variance: Any = None,
    eps: float = 1e-5,
    running_mean: Any = None,
    running_variance: Any = None,
    momentum: float = 0.1,
    return_statistics: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Normalizes each channel of `x`, (N, C, *size), by `mean` and `variance`, or without them by the batch's own.

    The running statistics are updated in place, as in PyTorch.
    """
    saves = return_statistics
    return _forward(
        op="batch", x=x, weight=weight, bias=bias, mean=mean, variance=variance, eps=eps,
        running_mean=running_mean, running_variance=running_variance, momentum=momentum,
        return_saved_mean=saves, return_saved_rstd=saves, **options,
    )  # fmt: skip


def layer_norm_backward(
    dy: Any,
    x: Any,
    mean: Any,
    rstd: Any,
    weight: Any = None,
    *,
    axes: Axes = -1,
    parameters: bool = True,
    **options: Unpack[BackwardOptions],
) -> Any:
    """Returns `dx, dweight, dbias`, or without `parameters` just `dx`."""
    return _backward(
        op="layer", dy=dy, x=x, mean=mean, rstd=rstd, weight=weight, axes=axes,
        return_dweight=parameters, return_dbias=parameters, **options,
    )  # fmt: skip


def rms_norm_backward(
    dy: Any,
    x: Any,
    rstd: Any,
    weight: Any = None,
    *,
    axes: Axes = -1,
    parameters: bool = True,
    **options: Unpack[BackwardOptions],
) -> Any:
    """Returns `dx, dweight`, or without `parameters` just `dx`."""
    return _backward(op="rms", dy=dy, x=x, rstd=rstd, weight=weight, axes=axes, return_dweight=parameters, **options)


def group_norm_backward(
    dy: Any,
    x: Any,
    groups: int,
    mean: Any,
    rstd: Any,
    weight: Any = None,
    *,
    parameters: bool = True,
    **options: Unpack[BackwardOptions],
) -> Any:
    """Returns `dx, dweight, dbias`, or without `parameters` just `dx`."""
    return _backward(
        op="group", dy=dy, x=x, groups=groups, mean=mean, rstd=rstd, weight=weight,
        return_dweight=parameters, return_dbias=parameters, **options,
    )  # fmt: skip


def batch_norm_backward(
    dy: Any,
    x: Any,
    mean: Any,
    rstd: Any = None,
    weight: Any = None,
    *,
    variance: Any = None,
    eps: float = 1e-5,
    parameters: bool = True,
    **options: Unpack[BackwardOptions],
) -> Any:
    """As `layer_norm_backward`. If the forward pass was given its statistics, pass `variance` in place of `rstd`."""
    return _backward(
        op="batch", dy=dy, x=x, mean=mean, rstd=rstd, weight=weight, variance=variance, eps=eps,
        return_dweight=parameters, return_dbias=parameters, **options,
    )  # fmt: skip
