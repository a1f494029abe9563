"""What a busy host does to a subject. Only physical hardware can settle these."""

import json
from collections.abc import Iterator
from typing import Any

from . import subjects
from .comparison import Comparison, Cost, Costs, Line
from .report import Choice, Report
from .site import Site
from .subjects import ALONE, SUBJECTS
from .userland import Contents

CHASED_KIB = (256, 8192, 131072)
LINES = {
    "contention": [
        Line(f"load-{size}k-{state}", ALONE)
        for size in CHASED_KIB
        for state in ("quiet", "thrashed")
    ],
    "cyclictest": [Line(f"wake-up-{figure}", ALONE) for figure in ("mean", "worst")],
}
ROWS = list(LINES)
SIGMA = "SIGMA found 1.10 to 1.15."
NEEDS_HARDWARE = "**only physical hardware can settle this**; run `make bench ON=host`"


def slowdown(costs: Costs) -> Report:
    title = "A load beside a host that thrashes memory, over one beside a quiet host"
    report = Report("contention", title, [["KiB", *costs]], {}, notes=[SIGMA])
    for size in CHASED_KIB:
        report.figures[str(size)] = ratios = {
            name: rows[f"load-{size}k-thrashed"].median / rows[f"load-{size}k-quiet"].median
            for name, rows in costs.items()
        }
        report.table.append([f"{size:,}", *(f"{ratio:.3f}" for ratio in ratios.values())])
    return report


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    excused = dict.fromkeys(SUBJECTS if site.is_lab else (), NEEDS_HARDWARE)
    program = site.program("memory_load")
    contents = Contents(["cyclictest", program])
    arguments = [str(program), ",".join(map(str, CHASED_KIB)), *choice.rows]

    def sample(name: str) -> Any:
        return json.loads(subjects.run(site, name, "neighbour_rows.py", arguments, contents))

    results, reasons = subjects.each(site, choice.subjects, sample, excused)
    title = "Beside a busy host: a load in picoseconds, and a timer's delay in nanoseconds"
    comparison = Comparison("neighbours", title, Cost.of_all(results), reasons)
    yield comparison.report([line for row in choice.rows for line in LINES[row]])
    if results and "contention" in choice.rows:
        yield slowdown(comparison.costs)
