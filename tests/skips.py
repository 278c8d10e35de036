"""Fails on a skipped test whose reason is not in allowed_skips.txt: skips.py REPORT.xml...

The reports are JUnit files from CTest and pytest. A C test that leaves out a part of its work says so in a line too.
"""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

PARTIAL = re.compile(r"^.*\b(?:skipped|not run on)\b.*$", re.MULTILINE)


def allowed_reasons():
    lines = Path(__file__).with_name("allowed_skips.txt").read_text().splitlines()
    return re.compile("|".join(line for line in lines if line and not line.startswith("#")))


def skips(report):
    for case in ElementTree.parse(report).iter("testcase"):
        output, skipped = case.findtext("system-out", ""), case.find("skipped")
        reasons = PARTIAL.findall(output)
        if skipped is not None and not reasons:
            reasons = [" ".join([skipped.get("message", ""), skipped.text or "", output]).strip()]
        yield from ((case.get("name"), reason) for reason in reasons)


def main(reports):
    allowed = allowed_reasons()
    found = [skip for report in reports for skip in skips(report)]
    refused = [f"{name}: {reason}" for name, reason in found if not allowed.search(reason)]
    print(*refused, f"{len(found)} skips, of which {len(refused)} are not in tests/allowed_skips.txt", sep="\n")
    return 1 if refused or not reports else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
