"""transformers' attention and experts implementations "tilewave", registered once both libraries are imported."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ._attend import NONE, TOP_LEFT, attend
from ._experts import experts_forward
from ._library import autocast
from .attention import refusal

_HOST = "transformers.modeling_utils"


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return bias.masked_fill(~mask, -torch.inf) if mask.dtype is torch.bool else bias + mask


def attention_forward(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **keywords: Any
) -> tuple[Tensor, None]:
    """Takes (batch, heads, length, head_dim), and masks as SDPA does. Grouped heads are not repeated."""
    mask, bias, softcap, sinks = attention_mask, *map(keywords.get, ("position_bias", "softcap", "s_aux"))
    is_causal = getattr(module, "is_causal", True) if keywords.get("is_causal") is None else keywords["is_causal"]
    causal = TOP_LEFT if is_causal and mask is None and query.shape[2] > 1 else NONE
    mask = mask if bias is None else _with_bias(mask, bias)
    q, k, v, dropout = autocast(query), autocast(key), autocast(value), keywords.get("dropout") or 0.0
    if reason := refusal(q, k, v, mask := autocast(mask), dropout, False, True):
        if softcap is not None or sinks is not None:  # which SDPA lacks
            raise ValueError(f'attn_implementation="tilewave" cannot run this, as {reason}: use "eager"')
        theirs = sys.modules[_HOST].ALL_ATTENTION_FUNCTIONS["sdpa"]
        return theirs(module, query, key, value, attention_mask, **keywords)[0], None
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    extras: dict[str, Any] = {"softcap": softcap or 0.0, "sinks": sinks, "dropout": dropout}
    return attend(q, k, v, scale=keywords.get("scaling"), causal=causal, mask=mask, **extras)[0].contiguous(), None


def _mask(**keywords: Any) -> Any:
    """A model that has only its own attention code needs the mask that this expects."""
    home = sys.modules.get(type(keywords.get("config")).__module__.replace(".configuration_", ".modeling_"))
    masks = sys.modules["transformers.masking_utils"].ALL_MASK_ATTENTION_FUNCTIONS
    return masks["sdpa" if hasattr(home, "ALL_ATTENTION_FUNCTIONS") else "eager"](**keywords)


def _register(host: ModuleType) -> None:
    if hasattr(host, "AttentionInterface") and importlib.util.find_spec("transformers.masking_utils"):
        host.AttentionInterface.register("tilewave", attention_forward)
        importlib.import_module("transformers.masking_utils").AttentionMaskInterface.register("tilewave", _mask)
    if hasattr(host, "ALL_EXPERTS_FUNCTIONS"):
        host.ALL_EXPERTS_FUNCTIONS.register("tilewave", experts_forward)


class _OnImport(importlib.abc.MetaPathFinder):
    """Importing transformers ourselves would cost every user seconds."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        spec: Any = name == _HOST and importlib.machinery.PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
            return spec
        return None


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register(module)


def register() -> None:
    if _HOST in sys.modules:
        _register(sys.modules[_HOST])
    else:
        sys.meta_path.insert(0, _OnImport())
