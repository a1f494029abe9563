"""The network, disks and memcached under each subject, as ratios to KVM."""

import json
from collections.abc import Iterator
from typing import Any

from . import profile, subjects
from .comparison import Comparison, Cost, Line
from .report import Choice, Report
from .site import Site
from .subjects import GUEST, GUEST_PLACES, KVM, XEN
from .userland import Contents

LINES = [
    Line("ping", KVM, 0.6, "SHIMOS: 10 µs; loopback 5, Xen 66"),
    Line("tcp-from-host", KVM, 1),
    Line("tcp-from-outside", KVM, 1),
    Line("tcp-to-outside", KVM, 1),
    Line("disk-read-1", KVM, 0.5, "SHIMOS: 0.14 of 2008's KVM"),
    Line("disk-write-1", KVM, 0.5, "SHIMOS: 0.15"),
    Line("disk-read-32", KVM, 0.5),
    Line("disk-write-32", KVM, 0.5),
    Line("memcached", KVM, 1),
    Line("memcached", XEN, 1 / 1.237, "OSV: 0.808"),
]
ROWS = list(dict.fromkeys(line.row for line in LINES))
PROFILED = (GUEST, KVM)


def measure(site: Site, choice: Choice) -> Iterator[Report]:
    marker, memcached = site.program("marker"), site.program("peers/usr/bin/memcached")
    contents = Contents(["fio", "iperf3", marker, memcached])
    profiled = PROFILED if choice.profile else ()

    def sample(name: str) -> Any:
        qemu = ["-plugin", site.program("profile.so")] if name in profiled else []
        arguments = [marker if name in profiled else "", *choice.rows]
        return json.loads(subjects.run(site, name, "io_rows.py", arguments, contents, qemu=qemu))

    results, reasons = subjects.each(site, choice.subjects, sample)
    title = f"One ping, 64 KiB of TCP, 4 KiB of disk or one request, in {site.unit}"
    lines = [line for line in LINES if line.row in choice.rows]
    yield Comparison("io", title, Cost.of_all(results), reasons).report(lines)
    places = {name: GUEST_PLACES[name] for name in profiled if name in results}
    yield from profile.reports(site, places, results, choice.rows)
