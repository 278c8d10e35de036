"""The benchmark harness: its output, its failures, and the fairness of its turns."""

import csv
import sys
from unittest import mock

import pytest
import torch

import compare
import tilewave
from harness.forms import FORMS
from harness.gemm import Gemm
from harness.timing import CpuClock, CudaClock

TABLES = {
    "gemm": "name,dtype,layout,batch,m,n,k\nsmall,f32,nt,1,33,65,17\nbatched,f64,tn,3,8,9,10\n",
    "conv": "name,dtype,n,groups,c,k,size,filter,stride,pad,dilation\nline,f32,2,2,4,6,19,3,2,1,1\n",
    "ssd": "name,dtype,batch,length,heads,head_dim,groups,state\nscan,f32,2,150,4,8,2,16\n",
    "memory": "name,op,dtype,shape,axes\nrows,sum,f32,9x70x3,0x1\nswap,permute,f16,5x6x7,2x0x1\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(CpuClock, "settling_seconds", 0)
    monkeypatch.setattr(CpuClock, "turn_seconds", 1e-4)
    monkeypatch.setattr(CpuClock, "set_count", lambda self, set_bytes: 2)
    for family, text in TABLES.items():
        (tmp_path / f"{family}.csv").write_text(text)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["compare.py", "--device", "cpu", "--csv", "out", *arguments])
        with torch.enable_grad():
            status = compare.main()
        out = tmp_path / "out"
        return status, list(csv.DictReader(out.read_text().splitlines())) if out.exists() else []

    return run


def test_every_family_is_timed_and_checked(run):
    status, rows = run(*(f"{family}.csv" for family in TABLES))
    assert status == 0
    assert list(rows[0]) == ["family", "name", "ours_us", "peer_us", "error"]
    assert {row["family"] for row in rows} == set(TABLES)
    assert all(float(row["ours_us"]) > 0 and float(row["peer_us"]) > 0 and float(row["error"]) < 1e-5 for row in rows)


def test_each_form_is_its_own_family(run):
    status, rows = run("conv.csv", "gemm.csv", "ssd.csv", "--only", "line,small,scan", "--forms", *FORMS)
    assert status == 0
    assert len({row["family"] for row in rows}) == len(FORMS) + 3  # three are forward, and two fused


def test_a_wrong_or_failing_row_is_reported_and_the_rest_go_on(run, monkeypatch, capsys):
    right = Gemm.ours
    monkeypatch.setattr(Gemm, "ours", lambda self, inputs: right(self, inputs) * {"small": 1.001}[self.name])
    status, rows = run("gemm.csv", "conv.csv")
    assert status == 1
    assert [row["name"] for row in rows] == ["small", "batched", "line"]
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "WRONG" in lines["small"]
    assert "FAILED" in lines["batched"]
    assert "1 of 1 rows right" in lines["conv:"]


def test_only_selects_rows_and_refuses_a_misspelt_name(run, capsys):
    assert run("gemm.csv", "--only", "smal") == (2, [])
    assert "no row is named smal" in capsys.readouterr().err
    assert [row["name"] for row in run("gemm.csv", "conv.csv", "--only", "sm*,line")[1]] == ["small", "line"]


def test_ours_only_runs_no_peer_and_shows_the_gain_over_a_baseline(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Gemm, "peers", None)
    (tmp_path / "before").write_text("family,name,ours_us,peer_us,error\ngemm,small,1e6,2e6,0\n")
    status, rows = run("gemm.csv", "--ours-only", "--baseline", "before")
    assert (status, [row["peer_us"] for row in rows]) == (0, ["nan", "nan"])
    lines = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines()}
    gain = 1e6 / float(rows[0]["ours_us"])
    assert [float(lines["small"][i].rstrip("x")) for i in (3, 5)] == pytest.approx([2 * gain, gain], rel=0.02)
    assert float(lines["gemm:"][lines["gemm:"].index("gain") + 1].rstrip("x,")) == pytest.approx(gain, rel=0.02)
    assert run("gemm.csv", "--baseline", "gemm.csv")[0] == 2


@pytest.mark.parametrize(("is_chained", "first_graph"), [(False, "sasasasa"), (True, "aaaa")])
def test_a_spacer_comes_before_each_gpu_call_and_its_time_is_taken_off(monkeypatch, is_chained, first_graph):
    cost, log, graphs = {"s": 1e-6, "a": 5e-6, "b": 7e-6}, [], []

    class Graph:
        capture_begin = log.clear

        def capture_end(self):
            self.kernels = "".join(log)
            graphs.append(self.kernels)

    cuda = mock.Mock(CUDAGraph=Graph, memory_reserved=lambda: 0)
    cuda.get_device_properties().total_memory = 1
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: mock.Mock(add_=lambda _: log.append("s")))
    monkeypatch.setattr(tilewave, "device", mock.Mock())
    monkeypatch.setattr(CudaClock, "_replay", lambda _, turns, __: [sum(map(cost.get, g.kernels)) for g in turns])
    rivals = [[lambda name=name: log.append(name) or name] * 2 for name in "ab"]
    timings = CudaClock(is_chained).run(rivals, passes=2, rounds=2)
    assert timings == [(pytest.approx(cost[name]), name) for name in "ab"]
    assert graphs[-2] == first_graph


def test_rivals_take_equal_turns_in_alternating_order(monkeypatch):
    monkeypatch.setattr(CpuClock, "settling_seconds", 0)
    log = []
    CpuClock().run([[lambda name=name: log.append(name)] for name in "ab"], passes=2, rounds=2)
    assert "".join(log) == "aaabbbbbbaaa"  # each turn starts with one untimed call
    monkeypatch.setattr(CpuClock, "slow_seconds", 0)
    log.clear()
    CpuClock().run([[lambda name=name: log.append(name)] for name in "ab"], passes=2, rounds=2)
    assert "".join(log) == "abba"  # which is the whole turn if it is slow


def test_cpu_turns_go_on_through_the_sets_and_end_on_the_last(monkeypatch):
    monkeypatch.setattr(CpuClock, "settling_seconds", 0)
    log = []
    rival = [lambda number=number: log.append(number) or number for number in range(9)]
    timings = CpuClock().run([rival, rival], passes=2, rounds=2)
    assert log == [8, 0, 1, 8, 2, 3, 8, 7, 8, 8, 7, 8]
    assert [timing.last_result for timing in timings] == [8, 8]
