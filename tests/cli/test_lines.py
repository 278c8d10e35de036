"""The command lines of ckProfiler and MIOpenDriver, and files of logged lines."""

import pytest

CK_CONV = "2 3 4 5  3 1  9 8  2 1  1 2  1 0  2 0"  # G N K C, filter, input, strides, dilations, left and right pads
CK_FIELDS = {"groups": 2, "n": 3, "k": 8, "c": 10, "filter": "3x1", "size": "9x8", "stride": "2x1"}
CK_FIELDS |= {"dilation": "1x2", "pad": "1x0", "pad_high": "2x0"}


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("ck gemm 1 1 1 1 0 1 5 6 7 -1 -1 -1", {"dtype": "f16", "layout": "nt", "m": 5, "n": 6, "k": 7, "lda": None}),
        ("ck gemm 0 2 0 0 0 0 5 6 7 8 9 10 1 20", {"dtype": "f32", "layout": "tn", "lda": 8, "ldb": 9, "ldc": 10}),
        ("ck ./bin/ckProfiler gemm 2 3 1 1 0 1 5 6 7 -1 7 -1", {"dtype": "bf16", "layout": "tt", "ldb": 7}),
        ("ck gemm 3 0 1 1 0 1 5 6 7 -1 -1 -1", {"dtype": "i8", "out_dtype": "i8", "layout": "nn"}),
        (f"ck grouped_conv_fwd 1 1 0 1 1 0 1 2 {CK_CONV}", CK_FIELDS | {"layout": "nhwc", "w_layout": "nhwc"}),
        (f"ck grouped_conv_fwd 2 2 1 1 0 1 2 {CK_CONV}", CK_FIELDS | {"layout": "nchw", "w_layout": "nhwc"}),
        (f"ck grouped_conv_fwd 0 3 1 1 1 0 1 2 {CK_CONV}", {"dtype": "f32", "layout": "nchw", "w_layout": "nchw"}),
        ("ck grouped_conv_fwd 1 0 0 1 1 0 1 1 1 2 3 4 3 9 1 1 0 0", {"size": "9", "filter": "3", "k": 3, "c": 4}),
        (
            "miopen conv -F 1 -n 1",
            {"dtype": "f32", "c": 3, "k": 32, "size": "32x32", "filter": "3x3", "layout": "nchw"},
        ),
        (
            "miopen convfp16 -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 2 -m conv -g 2 -F 1 -t 1",
            {"dtype": "f16", "n": 2, "c": 4, "k": 6, "groups": 2, "size": "9x8", "filter": "3x2", "pad": "1x0"}
            | {"stride": "2x1", "dilation": "1x2"},
        ),
        (
            "miopen convbfp16 -n 1 --in_d 5 -H 6 -W 7 --fil_d 2 --pad_d 1 --conv_stride_d 2 --dilation_d 3"
            " --spatial_dim 3 --in_layout NDHWC --out_layout NDHWC -F 1 -S 85",
            {"dtype": "bf16", "size": "5x6x7", "filter": "2x3x3", "pad": "1x0x0", "stride": "2x1x1"}
            | {"dilation": "3x1x1", "layout": "nhwc", "w_layout": "nchw", "out_layout": "nhwc"},
        ),
        ("ck gemm 1 1 1 1 0 1 5 6 7 -1 -1 -1 --instance 3", {"m": 5}),
        ("ck ckProfiler.exe gemm --instance 0 1 1 1 1 0 1 5 6 7 -1 -1 -1 --list-instances", {"m": 5}),
        ("miopen conv -n 1 -F 1 -M 0", {"dtype": "tf32"}),
        ("miopen conv -n 1 -F 1 -M 1", {"dtype": "f32"}),
        ("miopen convfp16 -n 1 -F 1 -M 0", {"dtype": "f16"}),
        (
            "miopen bnormfp16fp32 -n 2 -c 4 -H 5 -W 6 -m 1 --forw 1 -b 0 -s 1 -r 1 --layout NHWC",
            {"op": "batch", "dtype": "f16", "shape": "2x4x5x6", "layout": "nhwc", "dtypes": "weight=f32,bias=f32"},
        ),
        ("miopen bnorm -n 2 -c 4 -H 5 -W 6 --forw 0 -b 1", {"shape": "2x120", "weight_dtype": None}),
        ("miopen groupnormbfp16 -n 2 -c 8 -D 0 -g 2 -m 1", {"op": "group", "shape": "2x8x14x14", "groups": 2}),
        ("miopen layernorm --input 2x3x4x5 -o 2", {"op": "layer", "axes": "2x3", "dtypes": "weight=none,bias=none"}),
        ("miopen t5layernormfp16 --input 2x3x40 -m 6 -F 2", {"op": "rms", "shape": "2x3x40"}),
        (
            "miopen softmax -n 2 -c 9 -H 1 -W 3 -F 1 -a 2 -m 1 -A 1.000000 -B 0.000000",
            {"shape": "2x9x1x3", "axis": 1, "log": True},
        ),
        (
            "miopen poolfp16 -M 0 --input 1x3x8x9,216x1x27x3 -y 3 -x 2 -p 1 -q 0 -v 2 -u 1 -m avg -F 1 -t 1",
            {"op": "average", "size": "8x9", "filter": "3x2", "stride": "2x1", "pad": "1x0", "excludes_pad": True},
        ),
        ("miopen pool --input 1x3x8x9 -F 2", {"op": "max", "index_dtype": "i64", "layout": "nchw"}),
        ("miopen convint8 -n 1 -g 0 -F 1", {"dtype": "i8", "groups": 1}),
        ("miopen conv -n 1 -H 8 -W 9 -y 5 -x 5 -u 2 -v 2 -z same -b 1 -F 1", {"pad": "1x2", "epilogue": "acc + bias"}),
    ],
)
def test_foreign_lines(tilewave, line, fields):
    (result,) = tilewave.verify(line)
    assert {key: result.get(key) for key in fields} == fields


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ck softmax 1", "'softmax' is not gemm or grouped_conv_fwd"),
        ("ck gemm 1 1 1", "12 or 14 numbers, not 3"),
        ("ck gemm 9 1 1 1 0 1 5 6 7 -1 -1 -1", "data type 9"),
        ("ck gemm 1 4 1 1 0 1 5 6 7 -1 -1 -1", "layout 4"),
        ("ck gemm 1 0 1 1 0 1 5 6 7 3 -1 -1", "lda is 3, but a stored row has 7"),
        (f"ck grouped_conv_fwd 1 1 0 1 1 0 1 3 {CK_CONV}", "24 numbers do not fit"),
        ("miopen lrn -n 1", "'lrn' is not one of conv"),
        ("miopen softmax -A 2", "--alpha 2 has no counterpart"),
        ("miopen pool -m min", "is not max, avg or avg_in"),
        ("miopen conv -A 1", "there is no flag -A"),
        ("miopen conv -F 1 -u 0", "-u: 0 is too small"),
        ("miopen conv -Z 1 -L 4", "--tensor_vect 1 has no counterpart"),
    ],
)
def test_bad_foreign_lines(tilewave, line, message):
    assert message in tilewave.refuses(line)


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("-F 6", [("data_gradient", 4, 6, "5x5", "nchw"), ("filter_gradient", 4, 6, "5x5", "nhwc")]),
        (
            "-m trans -Y 1",
            [
                ("transposed", 4, 6, "5x5", "nhwc"),
                ("forward", 6, 4, "10x9", "nchw"),
                ("filter_gradient", 6, 4, "10x9", "nchw"),
            ],
        ),
    ],
)
def test_each_direction_is_a_row(tilewave, flags, rows):
    results = tilewave.verify(f"miopen conv -n 2 -c 4 -k 6 -H 5 -W 5 -u 2 -v 2 -p 1 -q 1 -I NHWC {flags}")
    assert [tuple(row[key] for key in ("kind", "c", "k", "size", "layout")) for row in results] == rows


def test_a_changed_layout_is_announced(tilewave):
    assert "laid out as NHWGC" in tilewave(f"ck grouped_conv_fwd 1 0 0 1 1 0 1 2 {CK_CONV} --device cpu").err


def test_commands_are_found_in_a_log(tilewave):
    log = """epoch 1: it's loading
tilewave gemm --m 2 --n 3 --k 4 --epilogue 'max(acc, 0)' --device cuda:0
# tilewave gemm --m 9 --n 9 --k 9
$ build/tilewave conv --name small --c 2 --k 2 \\
    --size 4 --filter 3 2>&1 | tee log
MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 1 -F 1 -t 1
./bin/ckProfiler gemm 1 1 1 1 0 1 5 6 7 -1 -1 -1
tilewave ck gemm 0 1 1 1 0 1 5 6 7 -1 -1 -1
tilewave gemm --m 2 --n 3 --k 4 --epilogue 'max(acc, 0)' --device cuda:0
"""
    results = tilewave.verify("run -", log)
    assert [row["name"] for row in results] == ["line 2", "small", "line 6", "line 7", "line 8"]
    assert results[0]["epilogue"] == "max(acc, 0)"
    assert {row["device"] for row in results} == {"cpu"}


def test_a_bad_command_names_its_line(tilewave):
    assert "line 2: gemm needs --k" in tilewave.refuses("run -", "start\ntilewave gemm --m 1 --n 2\n")


@pytest.mark.parametrize(
    "line",
    [
        r"C:\ROCm\bin\MIOpenDriver.exe {}",
        r'"C:\Program Files\ROCm\MIOpenDriver.exe" {}',
        '"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {}"',
        "'MIOpenDriver {}',",
        "run `MIOpenDriver {}` again",
        r'{{"log":"./bin/MIOpenDriver {}\n","stream":"stderr"}}',
        "\033[32m[rank #0]\033[0m MIOpenDriver {}\033[0m",
        "     12 ./bin/MIOpenDriver {},,,",
        "MIOpenDriver lrn -n 1 -M 1 && MIOpenDriver {}; echo done",
        "MIOpenDriver {}\nMIOpenDriver activfp16 -M 0 --input 1x3x8x8,192x64x8x1\nckProfiler softmax 1 1",
        "# m,n,k\nsee tilewave gemm --help\n| name | shape |\nMIOpenDriver {}",
    ],
)
def test_logged_lines_read_alike(tilewave, line):
    (result,) = tilewave.verify("run -", line.format("conv -n 1 -F 1 -k 5"))
    assert (result["n"], result["k"]) == (1, 5)


def test_what_a_log_leaves_out_is_named(tilewave):
    log = "MIOpenDriver lrn -n 1\nMIOpenDriver lrn -n 2\nMIOpenDriver conv -Z 1\nMIOpenDriver conv -n 1 -F 1\n"
    outcome = tilewave("run - --device cpu --time-ms 0 --json", log)
    assert (outcome.status, [row["name"] for row in outcome.results]) == (2, ["line 4"])
    assert outcome.err.count("ignoring the lines of MIOpenDriver lrn") == 1
    assert "line 3: MIOpenDriver: --tensor_vect 1 has no counterpart" in outcome.err
    assert "none of its commands can run" in tilewave.refuses("run -", "MIOpenDriver lrn -n 1\n")
