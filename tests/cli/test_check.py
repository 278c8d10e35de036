"""`tilewave check`. test_mock_checks.c has the records, and what plans make of them."""

import pytest


def test_it_verifies_each_family_and_reports(tilewave):
    outcome = tilewave("check --device cpu --only gemm,softmax*")
    assert outcome.status == 0, outcome.out
    heading, *families = outcome.out.splitlines()
    assert heading.startswith("tilewave ")
    assert " on cpu: " in heading
    assert [line.split()[:2] for line in families] == [
        [name, "passed"] for name in ("gemm", "softmax", "softmax_backward")
    ]
    assert all(int(line.split()[2]) > 0 for line in families)
    assert not (tilewave.folder / "checks.txt").exists()


def test_a_family_that_hangs_is_stopped_and_the_next_one_runs(tilewave):
    compiler = tilewave.folder / "cc"
    compiler.write_text("#!/bin/sh\nexec sleep 3 >/dev/null 2>&1\n")
    compiler.chmod(0o755)
    outcome = tilewave(
        "check --device sim:sm80 --only reduce,permute --seconds 0.2",
        TILEWAVE_CC=str(compiler),
        TILEWAVE_CACHE=str(tilewave.folder / "cache"),
    )
    assert outcome.status == 1
    assert outcome.out.count("FAILED") == outcome.out.count("it was stopped after 0.2 s") == 2


def test_a_family_that_cannot_run_has_not_failed(tilewave):
    outcome = tilewave(
        "check --device sim:sm80 --only permute",
        TILEWAVE_CC=str(tilewave.folder / "absent"),
        TILEWAVE_CACHE=str(tilewave.folder / "cache"),
    )
    assert outcome.status == 2
    assert "not run" in outcome.out
    assert "absent" in outcome.out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--only gemn", "no operator is called 'gemn'"),
        ("--seconds 0", "above 0"),
        ("--device offline:sm90", "only compiles"),
    ],
)
def test_bad_flags_are_refused(tilewave, flags, cause):
    outcome = tilewave(f"check {flags}")
    assert outcome.status == 2
    assert cause in outcome.err
