"""Keeps the last report of each name, so that runs of different suites add up to one JSON file."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .report import Report
from .site import Command, Site, output_of
from .trips import cpu_model

FORMAT_VERSION = 1
GOVERNOR = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
PROGRAMS = ["qemu-system-x86_64", "fio", "iperf3", "gcc", "xz"]
PACKAGES = ["bzip2", "libmemcached-tools", "perl-base", "rt-tests"]
COUNTS = (
    "Instructions of an emulated machine (cokern lab --icount), summed over its CPUs. They are "
    "blind to caches, TLBs and the hardware's price for an exit, which flatters KVM and Xen."
)
TIMES = "Wall time on the machine that ran the benchmark."
SPREAD = (
    "A cost is a median. Its spread is the distance between the quartiles for kernel operations "
    "and round trips, and the whole range elsewhere. Round trips on cores are always wall time."
)


def method(site: Site) -> str:
    return f"{COUNTS if site.is_lab else TIMES} {SPREAD}"


def versions(site: Site) -> dict[str, str]:
    programs: Command = [
        site.prefix / "bin/cokern",
        site.program("peers/usr/bin/memcached"),
        *PROGRAMS,
    ]
    found = {
        str(it).rpartition("/")[2]: output_of([it, "--version"]).splitlines()[0] for it in programs
    }
    found |= dict(line.split() for line in output_of(["dpkg-query", "-W", *PACKAGES]).splitlines())
    (xen,) = site.program("peers").glob("boot/xen-*.config")
    found["xen"] = xen.read_text().splitlines()[2].strip("# ")
    # A guest keeps the clock speed that the host last asked for.
    if not site.is_lab and GOVERNOR.exists():
        found["governor"] = GOVERNOR.read_text().strip()
    return found | {"linux": site.release, "compiled": site.program("libsodium").resolve().name}


def keep(site: Site, report: Report) -> None:
    folder = site.folder / "reports"
    folder.mkdir(parents=True, exist_ok=True)
    date = datetime.now(UTC).isoformat(timespec="seconds")
    (folder / f"{report.name}.json").write_text(json.dumps(asdict(report) | {"date": date}))


def gather(site: Site) -> dict[str, Any]:
    paths = sorted(site.folder.glob("reports/*.json"))
    reports = {path.stem: json.loads(path.read_text()) for path in paths}
    return {
        "version": FORMAT_VERSION,
        "on": "lab" if site.is_lab else "host",
        "cpu": cpu_model(),
        "versions": versions(site),
        "method": method(site),
        "misses": [miss for report in reports.values() for miss in report["misses"]],
        "reports": reports,
    }
