"""Tables read the same however they were saved, and an unclear one is refused with its line and column."""

import csv
import html
import io

import pytest

PLAIN = "name,dtype,layout,m,n,k\nfirst,f16,nt,1024,3,5\nsecond,f32,nn,2,4,6\n"
EXPECTED = [("first", "f16", "nt", 1024, 3, 5), ("second", "f32", "nn", 2, 4, 6)]

SAVED = {
    "plain": PLAIN,
    "bom": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "semicolons": PLAIN.replace(",", ";"),
    "separator hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "quotes": '"' + PLAIN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "upper case": PLAIN.upper().replace("FIRST", "first").replace("SECOND", "second"),
    "spaces": PLAIN.replace(",", " ,\u00a0 "),
    "empty rows": PLAIN.replace("\n", "\n\n,,,,,\n"),
    "title": 'Shapes, "as run"; March\n,,,\n' + PLAIN,
    "trailing delimiters": PLAIN.replace("\n", ",,\n"),
    "leading column": "," + PLAIN.rstrip().replace("\n", "\n7,"),
    "other order": "k,n,m,layout,dtype,name\n5,3,1024,nt,f16,first\n6,4,2,nn,f32,second\n",
    "other spellings": PLAIN.replace("f16", "half").replace("f32", "FP32"),
    "thousands": PLAIN.replace("1024", '"1,024"'),
    "thousands with a point": PLAIN.replace(",", ";").replace("1024", "1.024"),
    "exponent": PLAIN.replace("1024", "1.0240E+03"),
    "zero fraction": PLAIN.replace("1024", "1024.0"),
    "repeated header": PLAIN.replace("second", "name,dtype,layout,m,n,k\nsecond"),
    "totals": PLAIN + "Total,,,1026,7,11\n",
    "fenced": f"```csv\n{PLAIN}```\n",
    "comment": PLAIN.replace("second", "# the small one\nsecond"),
    "comment with commas": PLAIN.replace("second", '# small, "or so, then large\nsecond'),
    "quoted comment": PLAIN.replace("second", '"# small, then large",,,,,\nsecond'),
    "rows commented out": PLAIN + "#third,f16,nt,1,1,1\n  // fourth,f16,nt,1,1,1\n",
    "comment after a row": PLAIN.replace("5\n", "5  # slow, and odd\n"),
    "header commented out": "# name,layout,dtype,k,n,m\n" + PLAIN,
    "header in a comment": "# " + PLAIN,
    "command in a note": PLAIN.replace("k\n", "k,notes\n").replace("5\n", "5,as tilewave gemm --m 4 --n 4 --k 4\n"),
    "command in the title": "From MIOpenDriver convfp16 -n 1 -F 1\n" + PLAIN,
    "markdown": "|"
    + PLAIN.replace(",", " | ").replace("\n", "|\n|").replace("k|\n", "k|\n|:--|---|---|--:|--:|--:|\n"),
    "notes": PLAIN.replace("k\n", "k,notes\n").replace("5\n", '5,"slow, and\n""odd"""\n'),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(tilewave, form):
    results = tilewave.verify("run -", SAVED[form])
    assert [tuple(row[key] for key in ("name", "dtype", "layout", "m", "n", "k")) for row in results] == EXPECTED


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "no header found"),
        ("m,n\n1,2\n", "no column 'k'"),
        ("m,n,k\n", "no rows follow the header on line 1"),
        ("m,n,k\n1,2,\n", "line 2: gemm needs k"),
        ("m,n,k\n\n1,x,3\n", "line 3, column 2 (n): 'x' is not a whole number"),
        ("m;n;k\n4.000;2;3\n", "line 2, column 1 (m): '4.000' could mean 4 or 4000"),
        ("m,n,k\n1.5,2,3\n", "'1.5' is not a whole number"),
        ("m,n,k\n4.10E+03,2,3\n", "'4.10E+03' is not a whole number"),
        ("m,n,k\n-1,2,3\n", "-1 is too small"),
        ("m,n,k\n99999999999999999999,2,3\n", "does not fit in 64 bits"),
        ("m,n,k,notes\n4,096,2,3\n", "'096' looks like the end of a number"),
        ("m,n,kk,notes\n1,2,3,as tilewave gemm --m 4 --n 4 --k 4\n", "no column 'k'"),
        ("m,n,k,batch\n1,2,3,#REF!\n", "'#REF!' is not a whole number"),
        ('op,shape\nsum,"16,384"\n', "could mean 16x384 or 16384"),
        ("c;k;size;filter;pad\n1;1;4x4;3;1,0\n", "could mean 1x0 or 1"),
        ("m,n,k\n4,096,2,3\n", "line 2, column 4: '3' has no header"),
        ("m,n,k,M\n1,2,3,4\n", "line 1, column 4: 'M' is there twice"),
        ("m,n,k,dtyp\n1,2,3,f32\n", "did you mean 'dtype'"),
        ("c,k,size,filter,padding\n1,1,4,3,1\n", "did you mean 'pad'"),
        ('m,n,k\n1,"2,3\n', "line 2, column 2: a quote is never closed"),
        (b"name,m,n,k\ncaf\xe9,1,2,3\n", "line 2 is not UTF-8"),
        pytest.param("m,n,k\n" + "1,1,1\n" * 10001, "more than 10000 rows", id="rows"),
        pytest.param("m,n,k\n" + "1" * 20000, "longer than 16384 bytes", id="cell"),
        pytest.param("m,n,k\n" + "," * 300, "more than 256 columns", id="columns"),
        pytest.param(" " * (17 << 20), "larger than 16 MiB", id="bytes"),
    ],
)
def test_unclear_tables_are_refused(tilewave, table, message):
    assert message in tilewave.refuses("run -", table)


def test_an_ignored_column_is_named(tilewave):
    assert "ignoring the column 'owner'" in tilewave("run - --device cpu --time-ms 0", "m,n,k,owner\n1,2,3,me\n").err


def test_a_refused_row_does_not_stop_the_table(tilewave):
    outcome = tilewave("run - --device cpu --time-ms 0 --json", "c,k,groups,size,filter\n3,4,2,5,1\n4,4,2,5,1\n")
    assert outcome.status == 2
    assert [(row["name"], row["verdict"]) for row in outcome.results] == [("line 2", "refused"), ("line 3", "right")]
    assert "not divisible" in outcome.results[0]["message"]


def test_one_table_holds_reductions_and_permutes(tilewave):
    results = tilewave.verify("run -", "op,shape,axes\nmax,2x3,1\npermute,2x3,1x0\n")
    assert [(row["operator"], row["samples"]) for row in results] == [("reduce", 2), ("permute", 6)]


def test_flags_override_every_row(tilewave):
    assert [(row["dtype"], row["k"]) for row in tilewave.verify("run - --dtype bf16", PLAIN)] == [
        ("bf16", 5),
        ("bf16", 6),
    ]
    assert "no flag --pad" in tilewave.refuses("run - --pad 1", PLAIN)


def test_only_picks_rows(tilewave):
    table = "name,m,n,k\nab,1,1,1\nac,1,1,1\nb,1,1,1\nc,1,1,1\n"
    assert [row["name"] for row in tilewave.verify("run - --only 'c,a*'", table)] == ["ab", "ac", "c"]
    assert "no row is called 'd'" in tilewave.refuses("run - --only b,d", table)


def test_names_stay_text(tilewave):
    names = ["007", "1e5", "true", '<script>"&\\', "=1+1", "a,b", "größe"]
    table = io.StringIO()
    csv.writer(table).writerows([["name", "m", "n", "k"]] + [[name, 1, 1, 1] for name in names])
    assert [row["name"] for row in tilewave.verify("run - --report page.html", table.getvalue())] == names

    page = (tilewave.folder / "page.html").read_text()
    assert "<script" not in page
    assert all(f"<td>{name}<small>" in html.unescape(page) for name in names)

    printed = tilewave("run - --device cpu --time-ms 0 --csv", table.getvalue()).out
    assert '\n"007",' in printed
    assert [row["name"] for row in csv.DictReader(io.StringIO(printed))] == [name.replace("=", "'=") for name in names]


def test_a_name_may_hold_a_number_sign(tilewave):
    results = tilewave.verify("run -", 'name,m,n,k\n"#1",1,1,1\nlayer #2,1,1,1\n')
    assert [row["name"] for row in results] == ["#1", "layer #2"]


@pytest.mark.parametrize("form", ["", "--csv", "--json", "--only 'x\033'"])
def test_control_characters_do_not_reach_the_terminal(tilewave, form):
    table = "name,m,n,k,epilogue,\033]0;title\a\na\033[2J\x9b\b\x7f,1,1,1,\nb,1,1,1,\033[2J\n"
    outcome = tilewave(f"run - --device cpu --time-ms 0 {form}", table)
    assert all(line.isprintable() for line in (outcome.out + outcome.err).split("\n"))
    assert "\\x1b]0;title\\x07" in outcome.err
    if form == "--json":
        assert outcome.results[0]["name"] == "a\033[2J\x9b\b\x7f"


def test_the_op_tells_a_norm_from_a_reduction(tilewave):
    results = tilewave.verify("run -", "op,shape\nsum,4x8\nlayer,4x8\nsoftmax,4x8\nsoftmax_backward,4x8\n")
    assert [result["operator"] for result in results] == ["reduce", "norm", "softmax", "softmax_backward"]
