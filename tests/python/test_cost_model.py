"""The scripts that draw problems for the cost model, and fit it."""

import json
import re
import sys

import pytest
import torch

from cost_model import draw, fit

PROBLEM = {"operator": "gemm", "dtype": "bf16", "m": 1024, "n": 1024, "k": 1024}


@pytest.fixture
def model():
    model = fit.Model()
    yield model
    model.set(model.built)


def times_of(folder, times, problem=PROBLEM):
    path = folder / "times.json"
    path.write_text("".join(json.dumps({**problem, "instance": name, "time_us": us}) + "\n" for name, us in times))
    return fit.Times([path])


def test_the_held_out_table_is_the_documented_draw(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["draw.py", "gemm", "2"])
    draw.main()
    assert capsys.readouterr().out == (fit.ROOT / "bench/workloads/random.csv").read_text()


def test_the_score_is_the_chosen_instance_over_the_best(model, tmp_path):
    times = times_of(tmp_path, [("64x128", 6), ("128x16_gather", 5), ("removed", 9), ("128x96", None)])
    assert "20.0% slower" in times.score(model.estimate(model.built, times))


def test_fitting_moves_the_estimates_to_the_times(model, tmp_path):
    times = times_of(tmp_path, [("64x128", 8), ("128x96", 9)])
    times.measured = model.estimate(model.built, times) + 0.25  # whatever the constants are now
    after = model.estimate(fit.fit(model, times, rounds=3), times)
    assert (after - times.measured).abs().max() < 0.03


def test_only_a_changed_constant_is_rewritten(model, tmp_path, monkeypatch):
    source = fit.SOURCE.read_text()
    monkeypatch.setattr(fit, "SOURCE", tmp_path / "costs_h100.c")
    fit.SOURCE.write_text(source)
    constants = model.built.clone()
    constants[model.names.index("launch_seconds")] = torch.tensor(2.5e-6).log()
    model.write(constants)
    changed = set(fit.SOURCE.read_text().split()) - set(source.split())
    assert changed == {"2.5e-6,"}


def test_the_constants_are_listed_in_the_order_of_their_struct(model):
    members = re.findall(r"^    double ([^;]*);", (fit.ROOT / "src/jit/costs.h").read_text(), re.MULTILINE)
    assert model.names == re.findall(r"\w+", " ".join(members))


def test_another_operator_is_refused(model, tmp_path):
    times = times_of(tmp_path, [("direct", 1)], {"operator": "permute", "shape": "4x4", "axes": "1x0"})
    with pytest.raises(ValueError, match="does not price a permute"):
        model.estimate(model.built, times)
