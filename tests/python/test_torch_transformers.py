"""attn_implementation="tilewave" gives what transformers' own "eager" does."""

import pytest
import torch

import tilewave.torch

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 50, "pad_token_id": 0}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32, "initializer_range": 0.3}
MODELS = {
    "llama": GROUPED,
    "gemma2": GROUPED | {"attn_logit_softcapping": 0.5, "sliding_window": 4},
    "gpt_oss": GROUPED | {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 4},  # sinks
    "bloom": SIZES,  # which has only its own attention code
}


def pair(kind, settings, auto="AutoModelForCausalLM"):
    transformers, models = pytest.importorskip("transformers"), []
    for name in "tilewave", "eager":
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **settings)
        models.append(getattr(transformers, auto).from_config(config, attn_implementation=name).eval())
    return models


def tokens(is_padded):
    mask = torch.arange(9) >= torch.tensor([[0], [3 * is_padded]])
    return {"input_ids": torch.arange(3, 21).view(2, 9) * mask, "attention_mask": mask.long()}


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_logits_and_gradients(kind, is_padded):
    inputs, results = tokens(is_padded), []
    for model in pair(kind, MODELS[kind]):
        logits = model(**inputs).logits[inputs["attention_mask"].bool()]
        results.append((logits, torch.autograd.grad(logits.square().mean(), list(model.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(cache, is_padded, launches):
    options = {
        "max_new_tokens": 5,
        "cache_implementation": cache,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    ours, theirs = pair("llama", GROUPED)
    for _ in range(2):
        results = [model.generate(**tokens(is_padded), **options).logits for model in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert launches.count("attention") >= 2 * 5


def test_an_encoder_and_a_decoder_with_position_biases():
    settings = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    inputs = tokens(True) | {"decoder_input_ids": torch.arange(10).view(2, 5)}
    results = [model(**inputs).logits for model in pair("t5", settings, "AutoModelForSeq2SeqLM")]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_it_compiles_whole_and_leaves_float64_to_sdpa():
    ours, theirs = pair("llama", GROUPED)
    inputs, backend = tokens(False) | {"use_cache": False}, tilewave.torch.Backend(inductor=False)
    with torch.no_grad():
        compiled = torch.compile(ours, backend=backend, fullgraph=True)
        torch.testing.assert_close(compiled(**inputs).logits, theirs(**inputs).logits, rtol=1e-4, atol=1e-4)
        results = [model.double()(**inputs).logits for model in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("takes_all")
def test_optimize_takes_a_models_attention_with_no_function_mode(launches):
    model, inputs, modes = pair("llama", GROUPED)[1], tokens(True), []
    model.set_attn_implementation("sdpa")
    cache = pytest.importorskip("transformers").DynamicCache()
    cache.update = lambda k, v, *_, **__: modes.append(torch._C._is_torch_function_mode_enabled()) or (k, v)
    with torch.no_grad():
        expected = model(**inputs).logits
        tilewave.torch.optimize(model)
        torch.testing.assert_close(model(**inputs, past_key_values=cache).logits, expected, rtol=1e-4, atol=1e-4)
    assert (launches.count("attention"), modes) == (2, [False, False])
