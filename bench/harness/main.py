"""Chooses rows, runs their suites, and writes the results and their page."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import (
    guard_exits,
    idle,
    io,
    kernel_ops,
    links,
    neighbours,
    page,
    pci,
    results,
    scaling,
    stages,
    start_up,
    trips,
    workloads,
)
from .report import Choice, Report
from .site import BenchError, Site
from .subjects import SUBJECTS


@dataclass(frozen=True)
class Suite:
    name: str
    measure: Callable[[Site, Choice], Iterator[Report]]
    # Without any, it is one row of its own name.
    rows: Sequence[str] = ()
    # It needs the emulator's devices or counts, or would disturb a real machine's tracing.
    lab_only: bool = False
    # What a physical machine must have for it.
    cores: int = 2
    gib: int = 1

    def reports(self, site: Site, choice: Choice) -> Iterator[Report]:
        if site.has(self.cores, self.gib):
            return self.measure(site.within(self.name), choice)
        note = f"No figure: it takes {self.cores} cores and {self.gib} GiB of free RAM."
        return iter([Report(self.name, self.name, [["row"]], {}, notes=[note])])


def suites(site: Site) -> list[Suite]:
    every = [
        Suite("trips-on-cores", trips.on_cores),
        Suite("kernel-ops", kernel_ops.measure, kernel_ops.rows(site)),
        Suite("workloads", workloads.measure, workloads.ROWS),
        Suite("io", io.measure, io.ROWS),
        Suite("links", links.measure, links.ROWS, cores=3, gib=2),
        Suite("trips-across-kernels", trips.across_kernels, cores=3, gib=2),
        Suite("neighbours", neighbours.measure, neighbours.ROWS),
        Suite("scaling", scaling.measure, gib=3),
        Suite("start-up", start_up.measure),
        Suite("start-up-by-size", start_up.measure_by_size, gib=6),
        Suite("idle", idle.measure),
        Suite("guard-exits", guard_exits.count),
        Suite("guard-exit-cost", guard_exits.cost, lab_only=True),
        Suite("stages", stages.measure, lab_only=True),
        Suite("pci", pci.measure, list(pci.ROWS), lab_only=True),
        Suite(kernel_ops.X2APIC_ROW, kernel_ops.measure_with_x2apic, lab_only=True),
    ]
    return [suite for suite in every if site.is_lab or not suite.lab_only]


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        description="Measures cokern beside its peers. docs/performance.md has the method.",
        epilog="The status is 1 if a target is missed, and 125 if something could not be measured.",
    )
    add = result.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row, or a suite of them (default: all)")
    add("--list", action="store_true", help="name the suites and their rows")
    add("--on", choices=("lab", "host"), default="lab", help="host takes CPUs of this machine")
    add("--kernel", choices=("6.12", "6.1"), help="the lab's (default: 6.12)")
    add("--subject", action="append", choices=SUBJECTS, help="repeatable (default: all)")
    add("--profile", action="store_true", help="say where the instructions of io and links go")
    add("--page-only", action="store_true", help="write the page from what has been measured")
    build = Path(__file__).resolve().parents[2] / "build"
    add("--build", type=Path, default=build, help="the build tree to measure")
    return result


def run(site: Site, chosen: Sequence[tuple[Suite, Choice]]) -> int:
    print(results.method(site), flush=True)
    misses, failures = [], []
    for suite, choice in chosen:
        print(f"bench: {suite.name}", file=sys.stderr)
        try:
            for report in suite.reports(site, choice):
                print(f"\n{report}", flush=True)
                results.keep(site, report)
                misses += report.misses
                failures += [f"{suite.name}: {name} failed, as above" for name in report.failed]
        except BenchError as error:
            failures.append(f"{suite.name}: {error}")
    path = page.write(results.gather(site), site.folder / "docs")
    print("", *(f"Missed: {miss}" for miss in misses), f"The figures are in {path}.", sep="\n")
    for failure in failures:
        print(f"bench: {failure}", file=sys.stderr)
    return 125 if failures else 1 if misses else 0


def choose(site: Site, words: Sequence[str], choice: Choice) -> list[tuple[Suite, Choice]]:
    chosen, known = [], set()
    for suite in suites(site):
        known |= {suite.name, *suite.rows}
        if not words or suite.name in words:
            chosen.append((suite, replace(choice, rows=suite.rows)))
        elif rows := [row for row in suite.rows if row in words]:
            chosen.append((suite, replace(choice, rows=rows)))
    for word in words:
        if word not in known:
            parser().error(f"there is no row {word!r} here; --list names them")
    return chosen


def main() -> int:
    options = parser().parse_args()
    prefix = options.build.resolve()
    kernel = (options.kernel or "6.12") if options.on == "lab" else None
    site = Site(prefix, kernel, prefix / "bench" / (kernel or "host"))
    if not site.is_lab and (options.kernel or options.profile):
        parser().error("--kernel and --profile need the lab; leave them out with --on host")
    try:
        if options.list:
            print(*(" ".join([it.name, *it.rows]) for it in suites(site)), sep="\n")
            return 0
        choice = Choice((), options.subject or SUBJECTS, options.profile)
        chosen = [] if options.page_only else choose(site, options.rows, choice)
        if chosen and not site.is_lab and os.geteuid():
            raise BenchError("--on host starts guests; run `sudo bench/run --on host`")
        return run(site, chosen)
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 125
    except KeyboardInterrupt:
        return 130
