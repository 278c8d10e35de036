"""The layers of real models, from their definitions alone: nothing is downloaded, and no weights are allocated.

Each function picks a model at random, and returns its name and its distinct layers. The libraries are imported late,
since each takes seconds and a draw may need only one."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class ConvLayer(NamedTuple):
    groups: int
    c: int
    k: int
    size: tuple[int, ...]
    filter: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilation: tuple[int, ...]


ConvModel: TypeAlias = tuple[str, list[ConvLayer]]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layers: dict[ConvLayer, None] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.convolution.default and not args[6]:  # not transposed
            x, w, _, *window = args[:6]
            per_axis = [tuple(values * ((x.ndim - 2) // len(values))) for values in window]
            self.layers[ConvLayer(args[8], x.shape[1], w.shape[0], x.shape[2:], w.shape[2:], *per_axis)] = None
        return function(*args, **(kwargs or {}))


def _trace(build: Callable[[], Any], shape_for: Callable[[Any], tuple[int, ...]]) -> list[ConvLayer]:
    """A model that needs values stops early, and gives the layers up to there."""
    recorder = _Recorder()
    try:
        with torch.device("meta"), torch.no_grad():
            model = build().eval()
            with recorder:
                model(torch.empty(1, *shape_for(model)))
    except (RuntimeError, NotImplementedError):
        pass
    return list(recorder.layers)


def timm_model(draw: random.Random) -> ConvModel:
    """A family first, since some have a hundred variants."""
    import timm

    name = draw.choice(timm.list_models(module=draw.choice(timm.list_modules()), exclude_filters="test_*") or ["vgg16"])
    return name, _trace(lambda: timm.create_model(name), lambda model: model.pretrained_cfg["input_size"])


def torchvision_model(draw: random.Random) -> ConvModel:
    """Video and segmentation, which timm lacks."""
    from torchvision.models import get_model

    videos = ["r3d_18", "mc3_18", "r2plus1d_18", "s3d"]
    name = draw.choice([*videos, "deeplabv3_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"])
    if name in videos:
        return name, _trace(lambda: get_model(name), lambda _: (3, 16, *[224 if name == "s3d" else 112] * 2))
    return name, _trace(lambda: get_model(name, weights_backbone=None), lambda _: (3, 520, 520))


def audio_model(draw: random.Random) -> ConvModel:
    """transformers' encoders and vocoders, on a few seconds of sound."""
    import transformers as library

    models: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
        "wav2vec2": (lambda: library.Wav2Vec2Model(library.Wav2Vec2Config()).feature_extractor, (80000,)),
        "hifigan": (lambda: library.SpeechT5HifiGan(library.SpeechT5HifiGanConfig()), (200, 80)),
        "dac": (lambda: library.DacModel(library.DacConfig()).encoder, (1, 32768)),
    }
    name = draw.choice(list(models))
    return name, _trace(models[name][0], lambda _: models[name][1])


def transformer(draw: random.Random) -> tuple[str, list[tuple[int, int]]]:
    """The (n, k) of a default configuration's projections, apart and merged as servers run them."""
    from transformers import CONFIG_MAPPING

    name = draw.choice(sorted(CONFIG_MAPPING.keys()))
    try:
        config = CONFIG_MAPPING[name]()
        width, inner, heads = int(config.hidden_size), int(config.intermediate_size), int(config.num_attention_heads)
        head = getattr(config, "head_dim", None) or width // heads
        queries, keys = heads * head, (getattr(config, "num_key_value_heads", None) or heads) * head
    except Exception:  # it has no defaults, or is no plain transformer
        return name, []
    shapes = [(queries + 2 * keys, width), (keys, width), (width, queries), (inner, width), (width, inner)]
    if getattr(config, "hidden_act", None) == "silu":  # gated
        shapes.append((2 * inner, width))
    return name, list(dict.fromkeys(shapes))
