"""Reads of one NVMe by the host's own driver, and by a guest's that has been lent it."""

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import profile, subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import Site
from .subjects import ALONE, GUEST_PLACES, KVM, XEN
from .userland import Contents

# Each row's depth, and its target for the guest's cost over the host's.
ROWS = {"nvme-read-1": (1, None), "nvme-read-32": (32, 1.1)}
# It answers with no data, so that the emulator has nothing to wait for.
NVME = "-blockdev null-co,node-name=disk -device nvme,addr=10.0,drive=disk,serial=bench"
# Otherwise the clock leaps to the next tick whenever every CPU waits, and that tick is counted.
NO_LEAPS = "-icount sleep=on"
EXCUSED = dict.fromkeys((KVM, XEN), "the benchmark passes no device through to it")


@dataclass(frozen=True)
class Run:
    reads: int
    interrupts: int
    counts: profile.Profile

    def instructions(self, *sides: str) -> int:
        return sum(self.counts[side].total() for side in sides)


def sample(site: Site, subject: str, rows: Sequence[str]) -> dict[str, list[Run]]:
    """Instructions are counted one by one, since the lab's clock also runs while all CPUs wait."""
    marker = site.program("marker")
    qemu = [*f"{NVME} {NO_LEAPS}".split(), "-plugin", site.program("profile.so")]
    arguments = [str(marker), *(str(ROWS[row][0]) for row in rows)]
    contents = Contents(["fio", marker])
    output = subjects.run(
        site, subject, "pci_rows.py", arguments, contents, lab=["--iommu"], qemu=qemu
    )
    runs = dict(zip(rows, json.loads(output), strict=True))
    names = [f"{row} {index}" for row in rows for index in range(len(runs[row]))]
    counts = profile.read(site.folder / subject, GUEST_PLACES[subject], names)
    return {
        row: [Run(**run, counts=counts[f"{row} {index}"]) for index, run in enumerate(runs[row])]
        for row in rows
    }


def cost(runs: Sequence[Run]) -> Cost:
    return Cost.of([run.instructions("host", "guest") / run.reads for run in runs])


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    results, reasons = subjects.each(
        site, choice.subjects, lambda it: sample(site, it, choice.rows), EXCUSED
    )
    costs = {name: {row: cost(it) for row, it in rows.items()} for name, rows in results.items()}
    comparison = Comparison("pci", "4 KiB from an NVMe, in busy instructions", costs, reasons)
    yield comparison.report([Line(row, ALONE, ROWS[row][1]) for row in choice.rows])

    heading = ["row", "subject", "reads an interrupt", "the host's instructions for each"]
    report = Report("pci-relay", "Relaying its interrupts", [heading], {})
    for name in (name for name in results if name != ALONE):
        for row, runs in results[name].items():
            batch = statistics.median(run.reads / run.interrupts for run in runs)
            relay = statistics.median(run.instructions("host") / run.interrupts for run in runs)
            report.table.append([row, name, f"{batch:.1f}", f"{relay:,.0f}"])
            report.figures[f"{row}, {name}"] = {"reads an interrupt": batch, "relay": relay}
    yield report
