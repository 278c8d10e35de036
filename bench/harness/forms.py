"""The forms in which a row of a table can be run. Each is a family of its own."""

from .attention import AttentionBackward
from .case import Case
from .conv_forms import ChannelsFirst, DataGradient, FilterGradient, StoredWeights
from .fused import ConvMoments, ConvResidual, GemmBiasGelu, GemmGeluGradient, GemmKeptGelu, GemmResidual
from .layers import Fp8Norm, FusedNorm, GatedNorm, NormBackward, PoolBackward
from .ssd import SsdBackward, SsdEinsum

FORMS: dict[str, tuple[type[Case], ...]] = {
    "forward": (),
    "channels-first": (ChannelsFirst,),
    "stored-weights": (StoredWeights,),
    "data-gradient": (DataGradient,),
    "filter-gradient": (FilterGradient,),
    "fused": (GemmBiasGelu, ConvResidual, FusedNorm, GatedNorm, Fp8Norm),
    "residual": (GemmResidual,),
    "kept-gelu": (GemmKeptGelu,),
    "gelu-gradient": (GemmGeluGradient,),
    "moments": (ConvMoments,),
    "backward": (NormBackward, PoolBackward, AttentionBackward, SsdBackward),
    "einsum": (SsdEinsum,),
}


def in_forms(cases: list[Case], forms: list[str]) -> list[Case]:
    """A row that lacks a form is left out of it."""
    chosen: list[Case] = []
    for form in forms:
        chosen += cases if form == "forward" else []
        for family in FORMS[form]:
            rows = [case for case in cases if issubclass(family, type(case)) and family.has_row(case.row)]
            chosen += [family(case.path, case.row, case.our_device) for case in rows]
    return chosen
