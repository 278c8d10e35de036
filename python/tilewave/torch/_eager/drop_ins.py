"""Drop-in replacements for torch.nn.functional's norms, softmax and pooling. They take even the calls that we lose."""

from collections.abc import Callable
from typing import Any, ParamSpec

import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from .._policy import insists
from . import observed
from .core import Outcome

Parameters = ParamSpec("Parameters")


def _drop_in(theirs: Callable[Parameters, Any], row: Callable[..., Outcome] | None = None) -> Callable[Parameters, Any]:
    ours = row or observed.FUNCTIONS[theirs]

    def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        """As torch.nn.functional's function of this name."""
        if is_compiling():
            return theirs(*args, **kwargs)
        token = insists.set(True)
        try:
            outcome = ours(*args, **kwargs)
        finally:
            insists.reset(token)
        return outcome if isinstance(outcome, Tensor) else theirs(*args, **kwargs)

    function.__name__ = function.__qualname__ = theirs.__name__
    return function


layer_norm = _drop_in(F.layer_norm)
rms_norm = _drop_in(F.rms_norm)
group_norm = _drop_in(F.group_norm)
batch_norm = _drop_in(F.batch_norm)
softmax = _drop_in(F.softmax, observed.softmax(F.softmax))
log_softmax = _drop_in(F.log_softmax, observed.softmax(F.log_softmax))
max_pool1d, max_pool2d, max_pool3d = _drop_in(F.max_pool1d), _drop_in(F.max_pool2d), _drop_in(F.max_pool3d)
avg_pool1d, avg_pool2d, avg_pool3d = _drop_in(F.avg_pool1d), _drop_in(F.avg_pool2d), _drop_in(F.avg_pool3d)
