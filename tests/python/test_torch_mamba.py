"""The drop-ins for mamba-ssm, and a transformers Mamba-2 model switched to them."""

import copy
import itertools

import pytest
import torch

import tilewave.torch as tw
from test_ssd import assert_near, inputs, recurrence


def by_sequence(tensors, row, offsets, initial):
    A = tensors[2]
    parts = [
        recurrence(
            *(t if t is A else t[row : row + 1, start:end] for t in tensors), initial_states=0 if start else initial
        )
        for start, end in itertools.pairwise(offsets)
    ]
    return torch.cat([y for y, _ in parts], 1), torch.cat([state for _, state in parts])


def test_chunk_scan_returns_what_is_asked_for():
    tensors = inputs("cpu")
    expected = recurrence(*tensors, dt_softplus=True)
    assert_near([tw.mamba_chunk_scan_combined(*tensors, 256, dt_softplus=True)], expected[:1])
    assert_near(tw.mamba_chunk_scan_combined(*tensors, 256, dt_softplus=True, return_final_states=True), expected)


@pytest.mark.parametrize("initial", [None, torch.ones(2, 4, 16, 16)], ids=["zero", "given"])
def test_seq_idx_restarts_the_state(initial):
    tensors, seq_idx = inputs("cpu"), torch.tensor([[0] * 2 + [1] * 4 + [2] * 3, [0] * 9])
    y, states = tw.mamba_chunk_scan_combined(
        *tensors, 64, initial_states=initial, seq_idx=seq_idx, return_final_states=True
    )
    for row, offsets in enumerate([(0, 2, 6, 9), (0, 9)]):
        expected_y, expected_states = by_sequence(tensors, row, offsets, 0 if initial is None else 1)
        assert_near((y[row], states[row]), (expected_y[0], expected_states[-1]))


def test_varlen_states():
    tensors, offsets = inputs("cpu", batch=1), (0, 2, 9)
    packing = {"seq_idx": torch.tensor([[0] * 2 + [1] * 7]), "cu_seqlens": torch.tensor(offsets)}
    wanted = {"return_final_states": True, "return_varlen_states": True}
    results = tw.mamba_chunk_scan_combined(*tensors, 64, initial_states=torch.ones(1, 4, 16, 16), **packing, **wanted)
    y, states = by_sequence(tensors, 0, offsets, 1)
    assert_near(results, (y, states[-1:], states))
    alone = tw.mamba_chunk_scan_combined(*tensors, 64, cu_seqlens=packing["cu_seqlens"])
    assert_near([alone], by_sequence(tensors, 0, offsets, 0)[:1])


def step_inputs():
    x, dt, A, B, C = inputs("cpu", length=1)
    return x[:, 0], dt[:, 0, :, None].expand(-1, -1, 16), A[:, None, None].expand(-1, 16, 16), B[:, 0], C[:, 0]


def test_state_update_follows_its_indices():
    pool, slots = torch.ones(3, 4, 16, 16), torch.tensor([2, -1])
    y = tw.selective_state_update(pool, *step_inputs(), state_batch_indices=slots)
    expected_y, expected_states = recurrence(*inputs("cpu", length=1), initial_states=1)
    assert_near((y[0], pool[2]), (expected_y[0, 0], expected_states[0]))
    assert y[1].eq(0).all()
    assert pool[:2].eq(1).all()


def test_state_update_refuses_mamba_1():
    x, dt, A, B, C = step_inputs()
    with pytest.raises(ValueError, match="A must be one value for each head"):
        tw.selective_state_update(torch.ones(2, 4, 16, 16), x, dt, torch.rand(A.shape), B, C)


def test_a_gradient_of_a_step_is_an_error():
    x, *others = step_inputs()
    with pytest.raises(NotImplementedError, match="has no backward"):
        tw.selective_state_update(torch.ones(2, 4, 16, 16), x.requires_grad_(), *others).sum().backward()


def test_opcheck():
    x, dt, A, B, C = inputs("cpu")
    scan = [tensor.clone().requires_grad_() for tensor in (x, dt, A, B, C, A, x, A)]
    torch.library.opcheck(torch.ops.tilewave.ssd, (*scan, True, 0.0, 9.0, None, None, None))
    step = (torch.ones(2, 4, 16, 16), x[:, 0], dt[:, 0], A, B[:, 0], C[:, 0], A, None, A, True, None)
    torch.library.opcheck(torch.ops.tilewave.ssd_step, step)


@pytest.fixture(scope="module")
def models():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_heads": 4, "head_dim": 16, "state_size": 16, "n_groups": 2, "chunk_size": 8}
    original = transformers.Mamba2ForCausalLM(transformers.Mamba2Config(vocab_size=50, num_hidden_layers=2, **sizes))
    switched = copy.deepcopy(original.eval())
    assert {"backbone.layers.0.mixer", "backbone.layers.1.mixer"} <= tw.optimize(switched).switched.keys()
    return original, switched


def test_a_switched_model_prefills_and_decodes_alike(models):
    prompt = torch.randint(3, 50, (2, 21))
    settings = {"max_new_tokens": 3, "min_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    expected = models[0].generate(prompt, **settings).logits
    with torch.profiler.profile() as profile:
        logits = models[1].generate(prompt, **settings).logits
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    assert {"tilewave::ssd", "tilewave::ssd_step", "tilewave::causal_conv_step"} <= {
        event.name for event in profile.events()
    }


def test_a_switched_mixer_compiles_and_trains(models):
    original, switched = (model.backbone.layers[0].mixer for model in models)
    x = torch.randn(2, 11, 32)
    graphs = []

    def backend(graph, examples):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    run = torch.compile(switched, fullgraph=True, backend=backend)
    with torch.no_grad():
        torch.testing.assert_close(run(x), original(x))
    assert "tilewave.ssd" in graphs[0]
    torch.testing.assert_close(*(torch.autograd.grad(mixer(x).sum(), mixer.A_log) for mixer in (switched, original)))


def outcome(run, mixer):
    try:
        return run(mixer)
    except ValueError as error:  # without mamba_ssm, transformers refuses packed sequences
        return list(str(error).encode())


def shallow_copy(mixer):
    twin = copy.copy(mixer)
    twin.time_step_limit = (0.5, 1.0)
    return twin(X)


X = torch.linspace(-2, 2, 11 * 32).cos().view(1, 11, 32)
USES = {
    "cu_seqlens": lambda mixer: mixer(X, cu_seqlens=torch.tensor([0, 4, 11])),
    "float64": lambda mixer: copy.deepcopy(mixer).double()(X.double()),
    "jvp": lambda mixer: torch.func.jvp(mixer, (X,), (X,)),
    "shallow copy": shallow_copy,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
def test_a_switched_mixer_does_what_the_stock_one_does(models, use):
    with torch.no_grad():
        torch.testing.assert_close(*(outcome(USES[use], model.backbone.layers[0].mixer) for model in models))
