"""Stock models give their stock results, through optimize() and through the backend."""

import copy

import pytest
import torch
import torch.nn.functional as F

import tilewave.torch as tw

pytestmark = pytest.mark.filterwarnings("ignore")


def by_optimize(model):
    return model, tw.optimize(model)


def by_backend(model):
    torch.compiler.reset()
    backend = tw.Backend(inductor=False)
    return torch.compile(model, backend=backend), backend.report


def picture():
    return {"pixel_values": F.interpolate(torch.randn(1, 3, 8, 8), size=96, mode="bicubic")}


def speech():
    return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.arange(8)[None]}


# Its class, its inputs, and how many modules must run on Tilewave.
PRETRAINED = {
    "microsoft/resnet-50": ("ResNetForImageClassification", picture, 20),
    "facebook/detr-resnet-50": ("DetrForObjectDetection", picture, 100),
    "openai/whisper-tiny": ("WhisperForConditionalGeneration", speech, 60),
    "facebook/wav2vec2-base-960h": ("Wav2Vec2ForCTC", lambda: {"input_values": torch.randn(1, 32000)}, 80),
    "openai-community/gpt2": ("GPT2LMHeadModel", lambda: {"input_ids": torch.arange(64)[None]}, 49),
}


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("route", [by_optimize, by_backend])
@pytest.mark.parametrize("name", PRETRAINED)
@torch.no_grad()
def test_pretrained_models(name, route):
    kind, make_inputs, least = PRETRAINED[name]
    try:
        model = getattr(pytest.importorskip("transformers"), kind).from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    torch.manual_seed(0)
    inputs = make_inputs()
    expected = model(**inputs).logits
    run, report = route(model)
    torch.testing.assert_close(run(**inputs).logits, expected, rtol=1e-3, atol=1e-3, check_stride=True)
    assert len(report.switched) >= least, report


def llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes))
    return model, {"input_ids": torch.randint(50, (2, 7)), "use_cache": False}


def unet():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [16]}
    model = pytest.importorskip("diffusers").UNet2DModel(layers_per_block=1, norm_num_groups=4, **blocks)
    return model, {"sample": torch.randn(2, 3, 8, 8), "timestep": torch.tensor([3, 7])}


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("route", [by_optimize, by_backend])
@pytest.mark.parametrize("make", [llama, unet])
def test_gradients_of_small_models(make, route):
    torch.manual_seed(0)
    stock, inputs = make()
    run, report = route(copy.deepcopy(stock))
    results = []
    for model in run, stock:
        y = model(**inputs)[0]
        results.append((y, torch.autograd.grad(y.square().mean(), list(model.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    assert len(report.switched) >= 8, report
