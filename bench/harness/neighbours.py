"""What a busy host does to a subject. Only physical hardware can settle these."""

import json
from collections.abc import Iterator

from . import subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import Site
from .subjects import ALONE, SUBJECTS
from .userland import Contents

CHASED = ("256k", "8192k", "131072k")
LINES = {
    "contention": [
        Line(f"load-{size}-{state}", ALONE, paper=paper)
        for size in CHASED
        for state, paper in (("quiet", ""), ("thrashed", "SIGMA: 1.10 to 1.15 of quiet"))
    ],
    "cyclictest": [Line(f"wake-up-{figure}", ALONE) for figure in ("mean", "worst")],
}
ROWS = list(LINES)
NEEDS_HARDWARE = "**only physical hardware can settle this**; run `make bench ON=host`"


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    excused = dict.fromkeys(SUBJECTS if site.is_lab else (), NEEDS_HARDWARE)
    names, reasons = subjects.divide(site, choice.subjects, excused)
    program = site.program("memory_load")
    contents, arguments = Contents(["cyclictest", program]), [str(program), *choice.rows]
    results = {
        name: json.loads(subjects.run(site, name, "neighbour_rows.py", arguments, contents))
        for name in names
    }
    title = "Beside a busy host: a load in picoseconds, and a timer's delay in nanoseconds"
    comparison = Comparison("neighbours", title, Cost.of_all(results), reasons)
    yield comparison.report([line for row in choice.rows for line in LINES[row]])
