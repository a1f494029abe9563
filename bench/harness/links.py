"""A link between two guests, against the way that programs meet within one."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from . import profile, subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import Site
from .subjects import ALONE, GUEST, GUEST_PLACES, KVM, XEN
from .userland import Contents

LINES = [
    Line("link-ping", ALONE, 2, "SHIMOS: 2"),
    Line("link-tcp", ALONE, 1 / 0.8, "OSV: 2 to 2.7"),
    Line("link-vsock", ALONE, 1 / 0.9, "OSV: 1.14 to 1.45"),
]
ROWS = [line.row for line in LINES]
EXCUSED = dict.fromkeys((KVM, XEN), "it has no links; its guests meet through the host, as above")
PROFILED = (ALONE, GUEST)


def sample(site: Site, subject: str, rows: Sequence[str], *, profiled: bool = False) -> Any:
    stream, marker = site.program("link_stream"), site.program("marker")
    qemu = ["-plugin", site.program("profile.so")] if profiled else []
    arguments = [stream, marker if profiled else "", *rows]
    contents = Contents(["ping", stream, marker])
    output = subjects.run(site, subject, "link_rows.py", arguments, contents, cpus=3, qemu=qemu)
    return json.loads(output)


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    results, reasons = subjects.each(
        site, choice.subjects, lambda it: sample(site, it, choice.rows), EXCUSED
    )
    title = f"One ping or 64 KiB over a link, in {site.unit}"
    comparison = Comparison("links", title, Cost.of_all(results), reasons)
    yield comparison.report([line for line in LINES if line.row in choice.rows])

    # A profile has runs of its own, which are too short for TCP to settle.
    profiled = [name for name in results if choice.profile and name in PROFILED]
    results = {name: sample(site, name, choice.rows, profiled=True) for name in profiled}
    # Both guests count as one, since their code is at the same addresses.
    places = dict.fromkeys(profiled, GUEST_PLACES[GUEST])
    yield from profile.reports(site, places, results, choice.rows)
