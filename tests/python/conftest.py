import os

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # on a busy machine, spinning threads make tiny problems crawl

import pytest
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
