"""How often a guarded guest exits, and what an exit adds to an IPI and to a doorbell."""

import json
from collections.abc import Iterator
from dataclasses import replace

from . import subjects
from .report import Choice, Report, verdict
from .site import X2APIC, XAPIC, Site
from .subjects import GUARDED, GUEST
from .userland import Contents

STEPS = {"an IPI to its own CPU": "time-ipi", "a doorbell": "time-doorbell"}
SCRIPT = 'cokern run --payload "$@"; cokern run --guard --payload "$@"'
SECONDS = 10


def sites(site: Site) -> dict[str, Site]:
    if site.is_lab:
        return {apic: replace(site, apic=apic) for apic in (X2APIC, XAPIC)}
    return {"this machine's": site} if site.can_guard() else {}


def count(site: Site, _: Choice) -> Iterator[Report]:
    title = f"Exits of one guarded CPU in {SECONDS} s of kernel operations"
    report = Report("guard-exits", title, [["APIC", "exits", "causes", "target", ""]], {})
    contents = Contents(files={"/kernel_ops": site.program("kernel_ops")})
    for apic, place in sites(site).items():
        output = subjects.run(place, GUARDED, "exits.py", [str(SECONDS)], contents, counted=False)
        report.figures[apic] = exits = json.loads(output)
        causes = ", ".join(f"{cause} {number:,}" for cause, number in exits.items())
        judgement = ["", ""] if apic == XAPIC else ["none", verdict(not exits)]
        report.table.append([apic, f"{sum(exits.values()):,}", causes, *judgement])
        if exits and apic != XAPIC:
            report.misses.append(f"a guarded guest at work exits: {causes}")
    report.notes += [] if report.figures else ["No figure: this machine cannot run the guard."]
    yield report


def cost(site: Site, _: Choice) -> Iterator[Report]:
    heading = ["APIC", "sending", GUEST, GUARDED, "added"]
    report = Report("guard-exit-cost", "Sending one interrupt, in instructions", [heading], {})
    command = ["sh", "-ec", SCRIPT, "sh", str(site.prefix / "test/test-payload"), "steps"]
    for apic, place in sites(site).items():
        costs = [int(word, 16) for word in place.run([*command, *STEPS.values()]).split()]
        for row, *pair in zip(STEPS, costs[: len(STEPS)], costs[len(STEPS) :], strict=True):
            report.table.append([apic, row, *(f"{it:,}" for it in (*pair, pair[1] - pair[0]))])
            report.figures[f"{row}, {apic}"] = dict(zip((GUEST, GUARDED), pair, strict=True))
    yield report
