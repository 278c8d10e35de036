"""Each operator's flags, the common flags and the exit statuses."""

import os
import re
from xml.etree import ElementTree

import pytest

GEMM = "gemm --m 33 --n 20 --k 17"
CONV = "conv --n 2 --c 4 --k 6 --groups 2"
SSD = "ssd --heads 4 --head-dim 8 --groups 2 --state 16"


@pytest.mark.parametrize(
    ("line", "elements"),
    [
        *[(f"{GEMM} --layout {layout}", 660) for layout in ("nn", "nt", "tn", "tt")],
        *[(f"{GEMM} --dtype {dtype}", 660) for dtype in ("bf16", "f32", "tf32", "f64", "f8e4m3", "f8e5m2", "i8")],
        (f"{GEMM} --batch 2x3 --out-dtype f32 --lda 19 --ldb 21 --ldc 25", 3960),
        (f"{GEMM} --group-rows 20,0,1x13 --layout nt --epilogue 'acc + bias'", 660),
        (f"{GEMM} --batch 2 --strides b=0x-20x1 --alignment a=2,out=4", 1320),
        (f"{GEMM} --epilogue 'silu(acc * scale + bias) + 1e-3 * residual'", 660),
        (f"{GEMM} --epilogue 'acc * rows + shift' --operands rows=f32:33x1,shift=-2.5", 660),
        (f"{GEMM} --packed-weights --prologue-a 'a * scale'", 660),
        (f"{CONV} --size 10 --filter 3 --pad 2 --padding-mode circular --packed-weights", 2 * 6 * 12),
        ("gemm --m 8 --n 8 --k 0 --packed-weights", 64),
        ("gemm --m 1..33 --n 20 --k 17", 660),
        ("gemm --m 8 --n 8 --k 0", 64),
        ("gemm --m 0 --n 8 --k 8", 0),
        (f"{CONV} --size 9 --filter 3 --stride 2", 48),
        (f"{CONV} --size 5x6 --filter 3 --pad 1 --pad-high 0x2 --layout nchw --epilogue 'relu(acc + bias)'", 336),
        (f"{CONV} --size 3x5x5 --filter 1x3x3 --dilation 1x2x1 --epilogue 'acc + residual'", 108),
        (f"{CONV} --size 10 --filter 3 --stride 2 --kind data_gradient", 2 * 4 * 10),
        (f"{CONV} --size 10 --filter 3 --stride 2 --kind filter_gradient --epilogue 'acc + bias'", 6 * 2 * 3),
        (f"{CONV} --size 10 --filter 3 --stride 2 --kind transposed --output-padding 1", 2 * 6 * 22),
        (f"{CONV} --size 10 --filter 3 --pad 2 --padding-mode reflect --prologue-x 'x * scale + shift'", 2 * 6 * 12),
        ("reduce --op sum --shape 5x6x7 --axes 0x-1", 6),
        ("reduce --op argmax --dtype i8 --shape 5x6x7", 1),
        ("reduce --op prod --dtype bf16 --shape 500x3 --axes 0", 3),
        ("permute --shape 5x6x7 --axes 2x0x1 --out-dtype f16", 210),
        (f"{SSD} --batch 2 --length 70", 2 * 70 * 32 + 2 * 512),
        (f"{SSD} --batch 3 --length 1 --initial-states --gate --state-dtype bf16", 3 * 32 + 3 * 512),
        (f"{SSD} --sequences 40,0,1x3 --initial-states --pool 7", 43 * 32 + 7 * 512),
    ],
)
def test_small_problems_are_verified_whole(tilewave, line, elements):
    (result,) = tilewave.verify(line)
    assert result["samples"] == elements
    assert result["error"] < 4e-3


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(typed, "5x6") for typed in ("5,6", "5, 6", "5 6", "5;6", "(5, 6)", "[5,6]", "torch.Size([5, 6])", "5 X 6")],
        ("(224,224)", "224x224"),
        ("224, 224", "224x224"),
        ("1,0", "1x0"),
        ("(7,)", "7"),
        ("4,096", "4096"),
        ("1,128x2", "1128x2"),
    ],
)
def test_lists_as_people_type_them(tilewave, typed, meant):
    assert tilewave.verify(f"reduce --op sum --shape '{typed}'")[0]["shape"] == meant


def test_a_large_output_is_sampled(tilewave):
    (result,) = tilewave.verify("gemm --m 3000 --n 3000 --k 2 --dtype bf16")
    assert 4000 < result["samples"] <= 8192
    assert 1e-4 < result["error"] < 4e-3  # the rounding to bf16 shows


def test_rates_follow_from_the_time(tilewave):
    outcome = tilewave("gemm --m 64 --n 32 --k 16 --dtype f32 --device cpu --peak-tflops 1 --peak-gbps 100 --json")
    (result,) = outcome.results
    assert result["tflops"] == pytest.approx(2 * 64 * 32 * 16 / result["time_us"] / 1e6, rel=1e-4)
    assert result["gbps"] == pytest.approx(4 * (64 * 16 + 16 * 32 + 64 * 32) / result["time_us"] / 1e3, rel=1e-4)
    assert result["roofline"] == pytest.approx(result["gbps"] / 100, rel=1e-4)


def test_a_convolution_and_its_gradients_count_the_same_work(tilewave):
    for kind in ("forward", "data_gradient", "filter_gradient"):
        line = f"{CONV} --size 10 --filter 3 --stride 2 --kind {kind} --device cpu --peak-tflops 1 --peak-gbps 1 --json"
        (result,) = tilewave(line).results
        assert result["tflops"] * result["time_us"] * 1e6 == pytest.approx(2 * (2 * 6 * 4) * (2 * 3), rel=1e-4)


def test_the_simulator_verifies_and_gives_no_time(tilewave):
    (result,) = tilewave(f"{GEMM} --device sim:sm90 --json").results
    assert (result["verdict"], result["time_us"]) == ("right", None)


def test_the_report_is_one_page_with_a_point_for_each_row(tilewave):
    table = "name,dtype,m,n,k\nwide,f32,64,64,64\nthin,f64,1,64,64\n"
    assert tilewave("run - --device cpu --report page.html", table).status == 0
    page = (tilewave.folder / "page.html").read_text()
    assert not re.search(r"src=|<link|https?:", page)
    plot = ElementTree.fromstring(re.search(r"<svg.*</svg>", page, re.DOTALL).group())
    points = {
        point.findtext("title").split(":")[0]: [float(at) for at in re.findall(r"[-\d.]+", point.get("transform"))]
        for point in plot.iter("a")
    }
    assert 0 < points["thin"][0] < points["wide"][0] < 900
    assert len(plot.findall("path[@class='roof']")) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gem", "no command 'gem'"),
        ("gemm --m 1 --n 1", "gemm needs --k"),
        ("gemm --m --n 1 --k 1", "--m needs a value"),
        ("gemm -m 1", "'-m' is not a flag"),
        (f"{GEMM} --dtpe f16", "did you mean --dtype"),
        (f"{GEMM} --dtype f17", "'f17' is not one of f16 bf16"),
        (f"{GEMM} --epilogue 'swish(acc)'", "swish"),
        (f"{GEMM} --epilogue 'acc + bias' --operands bais=1", "nothing called 'bais'"),
        (f"{GEMM} --strides a=1", "a has 2 axes"),
        (f"{GEMM} --alignment 3", "not a power of two"),
        (f"{GEMM} --all --instance x", "cannot go with --all"),
        (f"{GEMM} --report table.csv", "does not end in .html"),
        (f"{GEMM} --report missing/page.html", "No such file"),
        ("gemm --m 9..3 --n 1 --k 1", "ends before it starts"),
        ("gemm --m 4000000000 --n 4000000000 --k 1", "which overflow the limit"),
        ("gemm --m 4000000 --n 4000000 --k 1", "the problem needs 3.2e+04 GB"),
        (f"{CONV} --size 5x5 --filter 3x3x3", "filter has 3 entries, but size has 2 axes"),
        (f"{CONV} --size 5-5 --filter 3", "a list reads like 3x3"),
        (f"{CONV} --size 224,224 --filter 3", "'224,224' could mean 224x224 or 224224"),
        (f"{CONV} --size '112 112' --filter 3", "'112 112' could mean 112x112 or 112112"),
        ("gemm --m 128,256 --n 1 --k 1", "'128,256' is not one whole number"),
        ("gemm --m 1,0 --n 1 --k 1", "'1,0' is not one whole number"),
        (f"{SSD} --length 100 --sequences 4,096", "a comma has cut in two"),
        (f"{GEMM} --peak-gbps 3,350", "could part thousands or decimals"),
        (f"{SSD} --length 5 --sequences 2x3", "add up to 6, but length is 5"),
        ("reduce --op sum --shape 2x3 --axes 2", "shape (2, 3) has no axis 2"),
        ("permute --shape 2x3 --axes 0", "has 1 entries"),
        (f"{GEMM} --group-rows 20,1", "add up to 21, but m is 33"),
        ("run", "name a table"),
        ("run missing.csv", "missing.csv: No such file"),
    ],
)
def test_bad_input_names_its_cause(tilewave, line, message):
    assert message in tilewave.refuses(line)


def test_a_missing_device_is_not_replaced(tilewave):
    outcome = tilewave(f"{GEMM} --device cuda:99")
    assert (outcome.status, outcome.out) == (2, "")


def test_devices_ends_with_the_cpu(tilewave):
    cpu = tilewave("devices --json").results[-1]
    assert cpu["name"] == "cpu"
    assert cpu["sms"] >= 1


def test_help_lists_commands_and_fields(tilewave):
    assert "compile TABLE" in tilewave("--help").out
    assert "--pad-high" in tilewave("conv --help").out


@pytest.mark.skipif(not os.environ.get("TILEWAVE_TEST_FULL"), reason="needs 18 GB of memory; set TILEWAVE_TEST_FULL=1")
def test_edge_tables(tilewave, workloads):
    tilewave.verify("run " + " ".join(map(str, workloads.glob("edge/*.csv"))), device="auto")
