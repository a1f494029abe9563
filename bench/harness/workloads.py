"""Whole programs under each subject, as ratios to the same kernel booted alone."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from . import subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report, Results
from .site import INSIDE, Site, output_of
from .subjects import ALONE
from .userland import Contents

INTEGER = "SHIMOS: at most 1.02. OSV: Xen HVM 1.02 to 1.17 of it"
TWO_COMPILES = "two-compiles"
LINES = [
    Line("compile", ALONE, 1.01, "SHIMOS: 1.002; Xen and KVM 1.25 to 1.34 of it"),
    Line(TWO_COMPILES, ALONE, 1.02, "SHIMOS: level"),
    Line("xz", ALONE, 1.01, INTEGER),
    Line("bzip2", ALONE, 1.01),
    Line("perl", ALONE, 1.01),
]
ROWS = [line.row for line in LINES]


def contents(site: Site) -> Contents:
    source = site.program("libsodium").resolve()
    listing = ["gcc", "-M", "-w", f"-I{source}/include/sodium", *map(str, source.rglob("*.c"))]
    headers = {os.path.normpath(word) for word in output_of(listing).split() if word[0] == "/"}
    files: dict[str | Path, Path] = {it: Path(it) for it in headers if it.startswith("/usr/")}
    files |= {"/source": source, "/workload": INSIDE / "workload.sh"}
    compiler = output_of(["gcc", "-print-prog-name=cc1"]).strip()
    programs = ["gcc", compiler, "as", "xz", "bzip2", "perl", "setarch"]
    return Contents(programs, files, modules=["crc32c_generic", "ext4"])


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    packed = contents(site)

    def sample(name: str) -> Results:
        # Alone, a kernel has what the kernels that it is compared with have together.
        parts: list[tuple[list[str], dict[str, object]]] = [(list(choice.rows), {})]
        if name == ALONE:
            single = [row for row in choice.rows if row != TWO_COMPILES]
            double = [row for row in choice.rows if row == TWO_COMPILES]
            parts = [(single, {"cpus": 1, "memory": "512M"}), (double, {})]
        outputs = (
            subjects.run(site, name, "workload_rows.py", rows, packed, **machine)
            for rows, machine in parts
            if rows
        )
        return {row: result for output in outputs for row, result in json.loads(output).items()}

    results, reasons = subjects.each(site, choice.subjects, sample)
    comparison = Comparison("workloads", f"One run, in {site.unit}", Cost.of_all(results), reasons)
    yield comparison.report([line for line in LINES if line.row in choice.rows])
