"""Opens the fused models that release 0.1 pickled, which name this module."""

from collections.abc import Callable
from typing import Any

from torch import nn


def FusedForward(module: nn.Module) -> Callable[..., Any]:
    """The module's own forward."""
    forward: Callable[..., Any] = type(module).forward.__get__(module)
    return forward
