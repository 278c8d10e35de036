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


COPY = "op,shape,axes\npermute,64x64,1x0\n"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TILEWAVE_CACHE": "shared"}, "other users can write to shared"),
        ({"TILEWAVE_CACHE": "/dev/null/cache"}, "cannot create /dev/null/cache"),
        ({"TILEWAVE_CACHE": "own", "TILEWAVE_CACHE_MB": "0.001"}, "raise TILEWAVE_CACHE_MB"),
    ],
)
def test_compile_fails_if_it_saves_nothing(tilewave, variables, message):
    (tilewave.folder / "shared").mkdir()
    (tilewave.folder / "shared").chmod(0o775)
    outcome = tilewave("compile - --arch sm90 --json", COPY, **variables)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_pack_serves_each_architecture_with_no_compiler_or_cache(tilewave):
    outcome = tilewave("compile - --arch sm80,sm90:114 --pack 'my model.pack' --json", COPY)
    assert (outcome.status, [row["device"] for row in outcome.results]) == (0, ["offline:sm80:108", "offline:sm90:114"])
    assert (tilewave.folder / "my model.pack").stat().st_mode & 0o777 == 0o444

    bare = {"TILEWAVE_NVRTC": "missing", "TILEWAVE_CACHE": "/dev/null/cache"}
    assert tilewave("run - --arch sm80,sm90:114 --pack 'my model.pack'", COPY, **bare).status == 0
    assert tilewave("run - --arch sm80", COPY, **bare).status == 2
    assert "has kernels for sm_80 sm_90a, but" in tilewave.refuses("run - --arch sm89 --pack 'my model.pack'", COPY)


def test_a_pack_is_whole_or_absent_and_replaces_nothing_else(tilewave):
    assert "is not written" in tilewave.refuses("compile - --arch sm90 --pack model.pack", COPY + "permute,4x4,0\n")
    assert not (tilewave.folder / "model.pack").exists()
    (tilewave.folder / "model.csv").write_text(COPY)
    assert "is not a kernel pack" in tilewave.refuses("compile - --arch sm90 --pack model.csv", COPY)
    assert (tilewave.folder / "model.csv").read_text() == COPY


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
