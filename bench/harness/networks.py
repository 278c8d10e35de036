"""The stock models that models.py times, with random weights. Each comes with a function that draws its inputs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Network(NamedTuple):
    model: nn.Module
    draw: Callable[[], dict[str, Any]]  # the keywords of a call


def _count(full: int) -> int:
    """Of pictures or tokens. The CPU gets a sixteenth."""
    return full if torch.get_default_device().type != "cpu" else max(full // 16, 1)


def _tokens(*shape: int) -> Tensor:
    return torch.randint(1000, shape)


def _from_timm(name: str, batch: int = 64, **settings: Any) -> Network:
    import timm

    return Network(timm.create_model(name, **settings), lambda: {"x": torch.randn(_count(batch), 3, 224, 224)})


def _whisper() -> Network:
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    sizes = {"num_mel_bins": 128, "d_model": 1280, "encoder_attention_heads": 20, "encoder_ffn_dim": 5120}
    config = WhisperConfig(encoder_layers=4, attn_implementation="sdpa", **sizes)
    return Network(WhisperEncoder(config), lambda: {"input_features": torch.randn(_count(8), 128, 3000)})


def _llama(batch: int, length: int, cached: int = 0) -> Network:
    from transformers import LlamaConfig, LlamaModel, StaticCache

    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    config = LlamaConfig(num_hidden_layers=2, vocab_size=1000, max_position_embeddings=8192, **sizes)

    def draw() -> dict[str, Any]:
        cache = StaticCache(config, cached) if cached else None
        return {
            "input_ids": _tokens(batch, max(_count(length), min(length, 16))),
            "past_key_values": cache,
            "use_cache": bool(cached),
        }

    return Network(LlamaModel(config), draw)


def _mamba2() -> Network:
    from transformers import Mamba2Config, Mamba2Model

    sizes = {"hidden_size": 2560, "num_heads": 80, "head_dim": 64, "n_groups": 1, "state_size": 128}
    config = Mamba2Config(num_hidden_layers=2, vocab_size=1000, chunk_size=64, **sizes)
    return Network(Mamba2Model(config), lambda: {"input_ids": _tokens(1, _count(2048)), "use_cache": False})


def _unet() -> Network:
    from diffusers import UNet2DConditionModel

    def draw() -> dict[str, Any]:
        sample, text = torch.randn(4, 4, 64, 64), torch.randn(4, 77, 768)
        return {"sample": sample, "timestep": _tokens(4), "encoder_hidden_states": text}

    return Network(UNet2DConditionModel(layers_per_block=1, cross_attention_dim=768), draw)


def _vae() -> Network:
    from diffusers.models.autoencoders.vae import Decoder

    model = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512))
    return Network(model, lambda: {"sample": torch.randn(_count(2), 4, 64, 64)})


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet50": functools.partial(_from_timm, "resnet50", zero_init_last=False),
    "convnext_t": functools.partial(_from_timm, "convnext_tiny", ls_init_value=0.1),
    "efficientnet_b0": functools.partial(_from_timm, "efficientnet_b0"),
    "vit_b16": functools.partial(_from_timm, "vit_base_patch16_224"),
    "whisper": _whisper,
    "llama_4096": functools.partial(_llama, 1, 4096),
    "llama_16": functools.partial(_llama, 1, 16),
    "llama_decode": functools.partial(_llama, 8, 1, cached=4096),
    "unet": _unet,
    "vae": _vae,
    "mamba2": _mamba2,
}
TRAINED = ("resnet50", "convnext_t", "efficientnet_b0", "vit_b16", "llama_4096")
