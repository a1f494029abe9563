"""The memory and wake-ups of the processes that serve an idle guest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from .report import Choice, Report, verdict
from .site import INSIDE, BenchError, Site

SECONDS = 120
TARGET_KIB = 5 << 10

Status = dict[str, str]


@dataclass(frozen=True)
class Usage:
    threads: int
    anonymous_kib: int
    resident_kib: int
    switches: int


def processes(snapshot: str) -> dict[str, list[Status]]:
    """Groups threads' status files under the name of their process, in the order of the text."""
    groups: dict[str, list[Status]] = {}
    for text in re.split(r"^(?=Name:)", snapshot, flags=re.MULTILINE)[1:]:
        status = dict(re.findall(r"^(\w+):\s*(\S+)", text, flags=re.MULTILINE))
        groups.setdefault(status["Tgid"], []).append(status)
    return {
        next(thread["Name"] for thread in threads if thread["Pid"] == pid): threads
        for pid, threads in groups.items()
    }


def switches(threads: Sequence[Status]) -> int:
    kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
    return sum(int(thread[kind]) for thread in threads for kind in kinds)


def usage(before: Sequence[Status], after: Sequence[Status]) -> Usage:
    if [thread["Pid"] for thread in before] != [thread["Pid"] for thread in after]:
        raise BenchError(f"the threads of {after[0]['Name']} changed while it should be idle")
    woken = switches(after) - switches(before)
    return Usage(len(after), int(after[0]["RssAnon"]), int(after[0]["VmRSS"]), woken)


def measure(site: Site, _: Choice) -> Iterator[Report]:
    site.run([INSIDE / "idle.sh", str(SECONDS)])
    before, after = (processes((site.folder / name).read_text()) for name in ("before", "after"))
    heading = ["process", "threads", "own KiB", "resident KiB", "switches", "5 MiB, no wake-up"]
    report = Report("idle", f"An idle guest, over {SECONDS} s", [heading], {"seconds": SECONDS})

    for index, (name, threads) in enumerate(before.items()):
        if name not in after:
            raise BenchError(f"{name} ended while it should be idle")
        used = usage(threads, after[name])
        judged = ""
        if index == 0:
            name = "supervisor"
            met = used.anonymous_kib <= TARGET_KIB and used.switches == 0
            judged = verdict(met)
            if not met:
                report.misses.append(
                    f"the idle supervisor holds {used.anonymous_kib} KiB "
                    f"and ran {used.switches} times"
                )
        report.table.append([name, *(f"{value:,}" for value in asdict(used).values()), judged])
        report.figures[name] = asdict(used)
    yield report
