"""Kernel operations under each subject, as ratios to the same kernel booted alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from . import subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import X2APIC, Site, output_of
from .subjects import ALONE, GUARDED, GUEST, KVM, XEN
from .userland import Contents

TARGET = 1.01
X2APIC_ROW = "guarded-x2apic"
X2APIC_ROWS = [
    "null-call",
    "socket-open-close",
    "timer-wake-up",
    "fork",
    "page-fault",
    "pipe-round-trip",
]


def rows(site: Site) -> list[str]:
    return output_of([site.program("kernel_ops"), "--list"]).split()


def sample(site: Site, subject: str, chosen: Sequence[str]) -> dict[str, Cost]:
    program = site.program("kernel_ops")
    # A random layout changes how many page tables a fork copies.
    command = ["setarch", "--addr-no-randomize", "env", "-i", "/kernel_ops", *chosen]
    contents = Contents(["env", "setarch"], {"/kernel_ops": program})
    machine = {"cpus": 1, "memory": "512M"} if subject == ALONE else {}
    output = subjects.run(site, subject, "on_subject.py", command, contents, **machine)
    lines = map(str.split, output.splitlines())
    return {row: Cost.by_quartiles([float(it) for it in costs]) for row, *costs in lines}


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    costs, reasons = subjects.each(site, choice.subjects, lambda it: sample(site, it, choice.rows))
    title = f"Kernel operations, in {site.unit}"
    comparison = Comparison("kernel-ops", title, costs, reasons, [GUEST, GUARDED])
    yield comparison.report([Line(row, ALONE, TARGET) for row in choice.rows])


def measure_with_x2apic(site: Site, choice: Choice) -> Iterator[Report]:
    excused = dict.fromkeys((GUEST, KVM, XEN), "this lab is slow, and the table above has them")
    lab = replace(site, apic=X2APIC)
    costs, reasons = subjects.each(
        lab, choice.subjects, lambda it: sample(lab, it, X2APIC_ROWS), excused
    )
    title = f"Kernel operations with x2APIC, in {site.unit}"
    comparison = Comparison(X2APIC_ROW, title, costs, reasons, [GUARDED])
    yield comparison.report([Line(row, ALONE, TARGET) for row in X2APIC_ROWS])
