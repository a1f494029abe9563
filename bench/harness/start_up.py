"""Starting a guest that runs `true`, until all is returned."""

import json
from collections.abc import Iterator
from itertools import pairwise

from . import subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Plot, Report, verdict
from .site import Site
from .subjects import ALONE, GUEST, KVM
from .userland import Contents

MIB = (512, 1024, 2048, 5120)
# No MiB may cost this much more than one of the first.
STEEPEST = 1.25


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    def sample(name: str) -> dict[str, Cost]:
        output = subjects.run(site, name, "start_rows.py", ["512"], Contents())
        return {"start-up": Cost.of(json.loads(output)["512"])}

    costs, reasons = subjects.each(
        site, choice.subjects, sample, {ALONE: "it has nothing to start"}
    )
    comparison = Comparison("start-up", f"From start to finish, in {site.unit}", costs, reasons)
    report = comparison.report([Line("start-up", KVM, 1)])
    report.plot = None
    yield report


def measure_by_size(site: Site, _: Choice) -> Iterator[Report]:
    sizes = [str(size) for size in MIB]
    output = subjects.run(site, GUEST, "start_rows.py", sizes, Contents(), memory="7G")
    costs = {int(size): Cost.of(samples) for size, samples in json.loads(output).items()}
    slopes = {b: (costs[b].median - costs[a].median) / (b - a) for a, b in pairwise(MIB)}
    # The first sizes are close, so their own slope is too noisy to judge by.
    first = (costs[MIB[-2]].median - costs[MIB[0]].median) / (MIB[-2] - MIB[0])
    met = slopes[MIB[-1]] <= STEEPEST * first

    heading = ["MiB", "millions", "spread", "for each MiB more", "no faster than the RAM"]
    title = f"From start to finish by the size of the RAM, in {site.unit}"
    report = Report("start-up-by-size", title, [heading], {"met": met})
    for size, cost in costs.items():
        cells = [f"{size:,}", f"{cost.median / 1e6:,.0f}", f"{cost.spread:.1%}"]
        cells += [f"{slopes[size]:,.0f}" if size in slopes else ""]
        report.table.append([*cells, verdict(met) if size == MIB[-1] else ""])
        report.figures[str(size)] = cost.samples
    report.misses += [] if met else ["starting and stopping grow faster than the RAM"]
    curve = {GUEST: [cost.median for cost in costs.values()]}
    report.plot = Plot(site.unit, [str(size << 20) for size in MIB], curve, against_size=True)
    yield report
