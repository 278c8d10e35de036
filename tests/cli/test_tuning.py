"""Logged commands, and the tuning records that they key."""

import os
import pty

import pytest

LOG = {"TILEWAVE_LOG": "commands"}
PROBLEM = "gemm --dtype f16 --layout nn --m 256 --n 256 --k 256"
TUNE = "tune - --device cpu --time-ms 0.1 --peak-tflops 1 --peak-gbps 1"


def records(tilewave):
    return [line.split("\t") for line in (tilewave.folder / "tuning.txt").read_text().splitlines() if line]


@pytest.mark.parametrize(
    "line",
    [
        "gemm --dtype f16 --layout tn --m 1..5 --n 6 --k 7",
        "gemm --dtype tf32 --layout nt --batch 2x3 --m 5 --n 6 --k 7 --strides b=0x42x1x7 --max-sms 1",
        "gemm --dtype f8e4m3 --out-dtype f32 --layout nn --m 5 --n 6 --k 7 --dtypes b=f8e5m2 --alignment out=4",
        "gemm --dtype f32 --layout nn --m 5 --n 6 --k 7 --epilogue 'relu(acc*s+b)' --operands s=1,b=f16:6"
        " --strides operand.b=-2",
        "conv --dtype bf16 --n 2 --groups 2 --c 4 --k 6 --size 7x8 --filter 3x2 --stride 2x1 --pad 1x0 --pad-high 0x0"
        " --dilation 1x2 --layout nchw --w-layout nhwc",
        "conv --kind transposed --dtype f16 --n 2 --c 4 --k 6 --size 7 --filter 3 --stride 2 --output-padding 1",
        "conv --kind filter_gradient --dtype f16 --n 2 --c 4 --k 6 --size 7 --filter 3 --pad 1 --padding-mode circular"
        " --prologue-x 'x*s' --operands s=f32:4",
        "reduce --op amax --dtype f16 --out-dtype f32 --shape 3x4x5 --axes 0x2 --strides x=1x3x12",
        "permute --dtype i8 --out-dtype i8 --shape 3x4x5 --axes 2x0x1",
        "ssd --dtype f16 --batch 1..2 --length 9 --heads 4 --head-dim 8 --groups 2 --state 16 --gate --d-per-channel"
        " --softplus=false --dt-max 0.5 --dtypes dt=f32,dt_bias=none,final_states=none",
        "ssd --dtype bf16 --batch 1 --length 9 --heads 4 --head-dim 8 --groups 1 --state 16 --sequences 3x3"
        " --initial-states --pool 5 --dtypes cu_seqlens=i64",
    ],
)
def test_a_logged_command_logs_itself(tilewave, line):
    outcome = tilewave(f"{line} --device cpu --time-ms 0", **LOG)
    assert (outcome.status, outcome.err) == (0, f"tilewave {line} --device cpu\n")
    assert tilewave("run - --device cpu --time-ms 0", outcome.err, **LOG).err == outcome.err


def test_equal_problems_log_alike(tilewave):
    lines = ["--lda 7 --epilogue 'acc + bias'", "--batch 1 --alignment 64 --epilogue acc+bias --operands bias=f16:6"]
    first, second = (tilewave(f"gemm --m 5 --n 6 --k 7 {line} --device cpu --time-ms 0", **LOG).err for line in lines)
    assert first == second != ""


def test_tune_records_each_row(tilewave):
    (result,) = tilewave(f"{TUNE} --json", f"tilewave {PROBLEM}").results
    ((version, _, _, command, _, instance, time),) = records(tilewave)
    assert (version, command, instance) == ("tilewave-tuning-1", PROBLEM, result["instance"])
    assert float(time.removesuffix(" ns")) == pytest.approx(result["time_us"] * 1e3, rel=1e-3)


def test_concurrent_tuners_and_a_kill_lose_no_record(tilewave):
    for n in range(1, 6):
        (tilewave.folder / f"{n}.csv").write_text("m,n,k\n" + "".join(f"{m},{n},1\n" for m in range(1, 21)))
    killed, *others = (tilewave.start(TUNE.replace(" - ", f" {n}.csv ") + " --json") for n in range(1, 6))
    killed.stdout.readline()
    killed.kill()
    for tuner in (killed, *others):
        tuner.communicate()
    commands = {record[3] for record in records(tilewave)}
    wanted = [(1, 1)] + [(m, n) for m in range(1, 21) for n in range(2, 6)]
    assert commands >= {f"gemm --dtype f16 --layout nn --m {m} --n {n} --k 1" for m, n in wanted}


@pytest.mark.usefixtures("compiler")
def test_plans_follow_the_last_whole_record_for_their_device(tilewave):
    usual, other = (result["instance"] for result in tilewave(f"{PROBLEM} --arch sm90 --top 2 --json").results)

    def choice_with(*lines):
        (tilewave.folder / "tuning.txt").write_text("\n".join(lines))
        return tilewave(f"{PROBLEM} --arch sm90 --json").results[0]["instance"]

    def record(instance, sms=132):
        return f"tilewave-tuning-1\tsm90\t{sms}\t{PROBLEM}\tsome model\t{instance}\t5000 ns"

    assert choice_with(record(other)) == other
    assert choice_with(record(other), record(usual)) == usual
    assert choice_with(record(other), record(usual)[:-1], "noise") == other
    assert choice_with(record(other, sms=114)) == usual
    assert choice_with(record(other).replace("tuning-1", "tuning-2")) == usual
    assert choice_with(record("an_instance_that_is_gone")) == usual


RECORD = f"tilewave-tuning-1\tsm90\t132\t{PROBLEM}\tH100\t64x128\t5000 ns"
OTHER = RECORD.replace("--m 256", "--m 1")
SAVED = {
    "joined by cat": f"{OTHER}{RECORD}{OTHER}".encode(),
    "byte-order marks": f"\ufeff{OTHER}\ufeff{RECORD}".encode(),
    "joined by PowerShell": f"{OTHER}\r\n{RECORD}\r\n".encode("utf-16"),
    "spreadsheet": ('"' + RECORD.replace("\t", '" \t "') + '"\t\t\r').encode(),
    "pasted from a page": RECORD.replace(" --", "\u00a0--").encode(),
    "comments": f"# tuned in March\n{RECORD}  \n#{RECORD.replace('64x128', 'other')}".encode(),
}


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("form", SAVED)
def test_records_read_alike_however_they_were_saved(tilewave, form):
    (tilewave.folder / "tuning.txt").write_bytes(SAVED[form])
    (tilewave.folder / "tuning.txt").chmod(0o664)
    (result,) = tilewave(f"{PROBLEM} --arch sm90 --explain --json").results
    assert result["instance"] == "64x128"
    assert "not tuning records" not in result["explanation"]


@pytest.mark.usefixtures("compiler")
def test_explain_says_why_records_are_passed_over(tilewave):
    assert "no tuning records are read: cannot find" in tilewave(f"{PROBLEM} --arch sm90 --explain").out
    for damaged in (RECORD.replace("\t", ","), RECORD.replace("132", "132.0")):
        (tilewave.folder / "tuning.txt").write_text(damaged)
        assert "are not tuning records" in tilewave(f"{PROBLEM} --arch sm90 --explain").out


@pytest.mark.usefixtures("compiler")
def test_a_pack_carries_its_records(tilewave):
    (tilewave.folder / "tuning.txt").write_text(RECORD)
    assert tilewave("compile - --arch sm90 --pack model.pack", f"tilewave {PROBLEM}").status == 0
    (result,) = tilewave(f"{PROBLEM} --arch sm90 --pack model.pack --json", TILEWAVE_TUNING="/dev/null").results
    assert result["instance"] == "64x128"


def test_what_cannot_be_tuned_says_why(tilewave):
    assert "m is a range" in tilewave.refuses(TUNE, "m,n,k\n1..4,1,1\n")
    assert "tune needs times" in tilewave.refuses("tune - --time-ms 0", "m,n,k\n1,1,1\n")
    outcome = tilewave(TUNE, "m,n,k\n1,1,1\n", TILEWAVE_TUNING="/dev/null/tuning.txt")
    assert outcome.status == 2
    assert "cannot write /dev/null/tuning.txt" in outcome.err


def test_a_terminal_shows_progress(tilewave):
    screen, terminal = pty.openpty()
    table = b"name,m,n,k\nfirst,1,1,1\nsecond,2,2,2\n"
    tilewave.start(TUNE, stderr=terminal).communicate(table)
    assert b"] 1/2 second" in os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
