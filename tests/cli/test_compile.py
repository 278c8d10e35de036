"""Compiling ahead of time, with no GPU."""

import pytest

pytestmark = pytest.mark.usefixtures("compiler")


def test_a_filled_cache_serves_every_size_of_a_range(tilewave):
    cache = {"TILEWAVE_CACHE": str(tilewave.folder / "cache")}
    target = "--arch sm90 --sms 114 --json"
    small = f"gemm --layout nt --m 300 --n 1024 --k 1024 {target} --no-compile"
    assert tilewave(small, **cache).status == 2

    (result,) = tilewave(f"compile - {target} --emit", "layout,m,n,k\nnt,256..1024,1024,1024\n", **cache).results
    assert (result["verdict"], result["device"], result["m"]) == ("compiled", "offline:sm90:114", "256..1024")
    for kernel in result["kernels"]:
        assert 0 < kernel["registers"] <= 255
        assert kernel["shared_bytes"] > 0
        assert "#include" in kernel["source"]
        assert (tilewave.folder / "cache" / f"{kernel['cache_key']}.kernel").exists()
    assert tilewave(small, **cache).status == 0


def test_top_lists_the_cheapest_instances(tilewave):
    results = tilewave("gemm --m 256 --n 256 --k 256 --arch sm90 --top 2 --explain --json").results
    assert [result["is_default"] for result in results] == [True, False]
    assert results[0]["estimate_us"] <= results[1]["estimate_us"]
    assert results[1]["instance"] in results[0]["explanation"]


def test_the_benchmarks_compile_to_clean_code(tilewave, workloads):
    tables = f"{workloads}/gemm.csv {workloads}/conv.csv"
    outcome = tilewave(f"compile {tables} --only square_4k,llama8b_wgrad,resnet50_s2_3x3 --arch sm90 --strict")
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("table", ["memory", "ssd"])
def test_the_other_operators_compile_to_clean_code(tilewave, workloads, table):
    outcome = tilewave(f"compile {workloads}/{table}.csv --arch sm90 --strict")
    assert outcome.status == 0, outcome.err


def test_compile_needs_an_architecture(tilewave):
    assert "compile needs --arch" in tilewave.refuses("compile -", "m,n,k\n1,1,1\n")
    assert "sm1" in tilewave.refuses("compile - --arch sm1", "m,n,k\n1,1,1\n")
