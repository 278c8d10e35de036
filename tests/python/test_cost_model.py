"""The cost model's choices on the recorded timings, and the scripts that draw problems for it and fit it."""

import re
import sys

import pytest
import torch

from cost_model import draw, fit, model

PROBLEM = "gemm --dtype=bf16 --m=1024 --n=1024 --k=1024"

# How much slower than the best recorded instance the choices are: in geometric mean, and at worst.
LOSSES = {
    "conv": (0.026, 0.3),
    "linear": (0.019, 0.25),
    "fused": (0.022, 0.26),
    "gradient": (0.033, 0.2),
    "tables": (0.023, 0.2),
    "types": (0.017, 0.25),
}


def timings_of(folder, times, problem=PROBLEM):
    path = folder / "times.txt"
    path.write_text(f"{problem}: {times}\n")
    return fit.Timings(model.Model(), [path])


def as_built(timings):
    return timings.estimate(fit.logarithms(timings.model.built.values()))


@pytest.mark.parametrize("path", fit.TIMINGS, ids=lambda path: path.stem)
def test_the_choices_are_near_the_best_recorded(path):
    timings = fit.Timings(model.Model(), [path])
    estimates = as_built(timings)
    lost, (mean, worst) = timings.lost(estimates), LOSSES[path.stem]
    assert lost.mean().expm1() < mean, timings.score(estimates)
    assert lost.max().expm1() < worst, timings.questions[lost.argmax()].command


def test_every_recorded_instance_still_serves_its_problem():
    timings = fit.Timings(model.Model(), fit.TIMINGS)
    assert as_built(timings)[timings.measured.isfinite()].isfinite().all()


def test_the_held_out_table_is_the_documented_draw(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["draw.py", "gemm", "2"])
    draw.main()
    assert capsys.readouterr().out == (model.ROOT / "bench/workloads/random.csv").read_text()


def test_the_score_is_the_chosen_instance_over_the_best(tmp_path):
    timings = timings_of(tmp_path, "64x128=6 128x16_gather=5")
    assert "20.0% slower" in timings.score(torch.tensor([[3.0, 1, 2]]))
    assert "1 are untimed" in timings.score(torch.tensor([[0.0, 1, 2]]))


def test_fitting_moves_the_estimates_to_the_times(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "UNTIMED", 0)
    timings = timings_of(tmp_path, "64x128=8 128x96=9")
    timings.measured[:, 1:] = as_built(timings)[:, 1:] + 0.25  # whatever the constants are now
    after = timings.estimate(fit.fit(timings, rounds=3))
    assert (after - timings.measured)[:, 1:].abs().max() < 0.03


def test_only_a_changed_constant_is_rewritten(tmp_path, monkeypatch):
    source, costs = model.SOURCE.read_text(), model.Model()
    monkeypatch.setattr(model, "SOURCE", tmp_path / "costs_h100.c")
    model.SOURCE.write_text(source)
    costs.write(list((costs.built | {"launch_seconds": 2.5e-6}).values()))
    assert set(model.SOURCE.read_text().split()) - set(source.split()) == {"2.5e-6,"}


def test_the_constants_are_listed_in_the_order_of_their_struct():
    members = re.findall(r"^    double ([^;]*);", (model.ROOT / "src/jit/costs.h").read_text(), re.MULTILINE)
    assert list(model.Model().built) == re.findall(r"\w+", " ".join(members))


def test_another_operator_is_refused(tmp_path):
    with pytest.raises(ValueError, match="does not price a permute"):
        as_built(timings_of(tmp_path, "direct=1", "permute --shape=4x4 --axes=1x0"))
