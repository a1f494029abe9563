"""Kernel-heavy work on several CPUs: under one kernel, or under a kernel for each."""

import json
from collections.abc import Iterator
from typing import Any

from . import subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import Site
from .subjects import ALONE, KVM, XEN
from .userland import Contents

COUNTS = (1, 2, 4)
EXCUSED = dict.fromkeys((KVM, XEN), "this compares one kernel with several, and not hypervisors")


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    counts = [it for it in COUNTS if site.has(1 + it, 0)]
    arguments, contents = [str(count) for count in counts], Contents(["hackbench"])
    machine = {"cpus": 1 + max(COUNTS), "memory": "3G"}

    def sample(name: str) -> Any:
        return json.loads(
            subjects.run(site, name, "scaling_rows.py", arguments, contents, **machine)
        )

    results, reasons = subjects.each(site, choice.subjects, sample, EXCUSED)
    title = f"hackbench with a group for each CPU: a message, in {site.unit}"
    comparison = Comparison("scaling", title, Cost.of_all(results), reasons)
    report = comparison.report([Line(f"on-{count}", ALONE) for count in counts])
    if site.is_lab:
        report.notes.append("**Only physical hardware can settle this:** no CPUs run at once here.")
    yield report
