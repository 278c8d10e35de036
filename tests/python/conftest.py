import os

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # on a busy machine, spinning threads make tiny problems crawl

import pytest
import torch
from hypothesis import HealthCheck, settings

from support import Target

settings.register_profile("tilewave", deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("repeatable", settings.get_profile("tilewave"), derandomize=True)
settings.load_profile("tilewave" if os.environ.get("TILEWAVE_TEST_FULL") else "repeatable")


@pytest.fixture(scope="session", params=["cpu", "sim:sm90", "cuda"])
def target(request):
    return Target.open(request.param)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def hardware(request):
    return Target.open(request.param)


@pytest.fixture(scope="session")
def cuda():
    return Target.open("cuda")


@pytest.fixture(scope="session")
def op_infos():
    pytest.importorskip("expecttest")
    with torch.backends.__allow_nonbracketed_mutation():  # importing it freezes the backends' flags
        from torch.testing._internal.common_methods_invocations import op_db
    return {info.name: info for info in op_db if not info.variant_test_name}


@pytest.fixture
def takes_all(monkeypatch):
    """The PyTorch layer takes even the calls that it would lose, as tests' tiny ones."""
    from tilewave.torch import _policy

    monkeypatch.setattr(_policy, "loss", lambda call, use: None)
    monkeypatch.setattr(_policy, "layer_loss", lambda what, x, use: None)
    monkeypatch.setattr(_policy, "attention_loss", lambda *call: None)
    monkeypatch.setattr(_policy, "gate_loss", lambda a, b: None)
    monkeypatch.setattr(_policy, "must_race", lambda device: False)
    monkeypatch.setattr("tilewave.torch._eager.core._layers", {})


@pytest.fixture
def launches(monkeypatch):
    """The names of the functions that the PyTorch layer has launched."""
    from tilewave.torch._launch import Launcher

    seen, launch = [], Launcher.__call__
    monkeypatch.setattr(Launcher, "__call__", lambda self, *tensors: seen.append(self.name) or launch(self, *tensors))
    return seen
