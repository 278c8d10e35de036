import concurrent.futures
import copy
import threading
import time
import types

import numpy as np
import pytest
import torch

import tilewave
from support import Target, assert_exact, wide
from tilewave import _dispatch


def test_planning_runs_nothing_and_is_remembered():
    a, out = np.ones((9, 9), np.float32), np.zeros((9, 9), np.float32)
    plan = tilewave.plan(tilewave.gemm, a, a, out=out)
    assert not out.any()
    assert plan is tilewave.plan(tilewave.gemm, a + 1, a + 2, out=out + 3)
    assert plan.candidates[plan.instance] is None
    assert plan.instance in plan.explain()


def test_precompile_plans_a_whole_function_and_writes_nothing():
    a, out = np.ones((11, 13), np.float32), np.zeros(11, np.float32)

    def network():
        return tilewave.reduce(tilewave.gemm(a, a.T), "sum", 1, out=out)

    tilewave.precompile(network)
    assert not out.any()
    misses = _dispatch.prepare.cache_info().misses
    assert network().tolist() == [11 * 13] * 11
    assert _dispatch.prepare.cache_info().misses == misses
    with pytest.raises(ValueError, match="bias"):
        tilewave.precompile(tilewave.gemm, a, a.T, epilogue="bias")


@pytest.mark.parametrize("device", [None, "offline:sm90"])
def test_precompile_shows_only_true_results(device):
    a, seen = torch.ones(64, 64, dtype=torch.float16), []
    tilewave.precompile(lambda: seen.append(tilewave.reduce(a, "sum", 1, device=device)))
    assert seen[0].tolist() == [64] * 64


def test_precompile_puts_a_training_step_back():
    model = torch.nn.Sequential(torch.nn.LazyConv1d(4, 3), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    x, model.calls = torch.randn(2, 3, 9), 0
    model.scale = torch.ones(2).to(torch.float8_e4m3fn).expand(3, 2)
    tilewave.precompile(model, x)
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        model.calls += 1
        model(x).square().sum().backward()
        optimizer.step()

    def state():
        gradients = [parameter.grad for parameter in model.parameters()]
        return model.state_dict(), optimizer.state_dict()["state"], gradients, model.calls, torch.get_rng_state()

    assert model[1].num_batches_tracked == 0
    for _ in range(2):  # without gradients and moments, then with them
        before = copy.deepcopy(state())
        tilewave.precompile(step)
        torch.testing.assert_close(state(), before, rtol=0, atol=0)
        step()


def test_precompile_puts_a_cache_back_even_after_an_error():
    cache = types.SimpleNamespace(layers=[], length=0)

    def decode(cache):
        cache.layers.append(torch.ones(2))
        cache.length += 1
        raise KeyError

    with pytest.raises(KeyError):
        tilewave.precompile(decode, cache)
    assert vars(cache) == {"layers": [], "length": 0}


def test_a_plan_can_be_made_in_the_background():
    a = np.ones((7, 7), np.float32)
    assert tilewave.plan_async(tilewave.gemm, a, a).result() is tilewave.plan(tilewave.gemm, a, a)


def test_the_cache_is_bounded():
    a = np.ones((_dispatch.PLAN_CACHE_SIZE + 1, 1), np.float32)
    first = tilewave.plan(tilewave.gemm, a[:0], a[:1])
    for rows in range(1, len(a) + 1):
        tilewave.plan(tilewave.gemm, a[:rows], a[:1])
    assert tilewave.plan(tilewave.gemm, a[:0], a[:1]) is not first


def test_a_less_aligned_pointer_gets_its_own_plan(hardware):
    storage, b = hardware.integers(64 * 64 + 1), hardware.integers(64, 64)
    for a in storage[:-1].view(64, 64), storage[1:].view(64, 64):
        assert_exact(tilewave.gemm(a, b), wide(a) @ wide(b))


def test_an_instance_can_be_forced():
    target = Target.open("sim:sm90")
    a, b = target.integers(40, 64), target.integers(64, 48)
    chosen = tilewave.plan(tilewave.gemm, a, b, device=target.device)
    other = next(name for name, refusal in chosen.candidates.items() if not refusal and name != chosen.instance)
    with tilewave.plan_options(instance=other), tilewave.plan_options(max_sms=2):
        assert tilewave.plan(tilewave.gemm, a, b, device=target.device).instance == other
        assert_exact(tilewave.gemm(a, b, device=target.device), wide(a) @ wide(b))
    assert tilewave.plan(tilewave.gemm, a, b, device=target.device) is chosen


def test_an_unknown_instance_is_named():
    with tilewave.plan_options(instance="imaginary"), pytest.raises(ValueError, match="imaginary"):
        tilewave.gemm(torch.ones(2, 2), torch.ones(2, 2))


def test_threads_share_plans():
    def multiply(value):
        a = np.full((32 + value % 3, 32), value, np.float32)
        return np.unique(tilewave.gemm(a, np.ones((32, 32), np.float32))).tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(multiply, range(200))) == [[32 * value] for value in range(200)]


def test_other_threads_go_on_during_a_run():
    a, ticks, stop = np.ones((1536, 1536)), [], threading.Event()

    def tick():
        while not stop.wait(0.001):
            ticks.append(time.perf_counter())

    thread = threading.Thread(target=tick)
    thread.start()
    with tilewave.plan_options(max_sms=1):
        start, _, end = time.perf_counter(), tilewave.gemm(a, a), time.perf_counter()
    stop.set()
    thread.join()
    quarter = (end - start) / 4
    assert any(start + quarter < moment < end - quarter for moment in ticks)


def test_the_cpu_is_always_listed():
    assert tilewave.devices()[-1] == tilewave.device("cpu")
    assert tilewave.device("cpu").uses_host_memory
    with pytest.raises(ValueError, match="abacus"):
        tilewave.device("abacus")
