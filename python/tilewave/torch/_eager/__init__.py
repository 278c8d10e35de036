"""Runs calls of torch.nn.functional on Tilewave, where nothing but their speed would differ."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F

from . import attention, observed, products
from .core import Outcome

# One row for each function that we take. A row has that function's parameters.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Outcome]] = {
    **products.FUNCTIONS,
    **observed.FUNCTIONS,
    F.scaled_dot_product_attention: attention.scaled_dot_product_attention,
}
