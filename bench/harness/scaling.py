"""Kernel-heavy work on several CPUs: under one kernel, or under a kernel for each."""

import json
import os
from collections.abc import Iterator

from . import subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import Site
from .subjects import ALONE, KVM, XEN
from .userland import Contents

COUNTS = (1, 2, 4)
EXCUSED = dict.fromkeys((KVM, XEN), "this compares one kernel with several, and not hypervisors")


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    names, reasons = subjects.divide(site, choice.subjects, EXCUSED)
    counts = [it for it in COUNTS if site.is_lab or it < len(os.sched_getaffinity(0))]
    arguments, contents = [str(count) for count in counts], Contents(["hackbench"])
    machine = {"cpus": 1 + max(COUNTS), "memory": "3G"}
    outputs = {
        name: subjects.run(site, name, "scaling_rows.py", arguments, contents, **machine)
        for name in names
    }
    results = {name: json.loads(output) for name, output in outputs.items()}
    title = f"hackbench with a group for each CPU: a message, in {site.unit}"
    comparison = Comparison("scaling", title, Cost.of_all(results), reasons)
    report = comparison.report([Line(f"on-{count}", ALONE) for count in counts])
    if site.is_lab:
        report.notes.append("**Only physical hardware can settle this:** no CPUs run at once here.")
    yield report
