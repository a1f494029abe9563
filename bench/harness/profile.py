"""Turns what qemu/profile.c counted into instructions by function and by stage."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .report import Report, Results
from .site import BenchError, Site

KERNEL_START = 1 << 63
# A kernel that spends less than this on an operation has no part in it.
IDLE = 100
PROGRAMS, OTHER = "programs", "the rest of the kernel"
SCHEDULER, BLOCK, NET = "scheduler, idle and timers", "block layer and io_uring", "network stack"
COPIES, VIRTIO = "copying and clearing", "virtio drivers"
VHOST, KVM, DOORBELLS = "vhost", "KVM", "cokern's modules"
STAGES = (PROGRAMS, SCHEDULER, BLOCK, NET, COPIES, VIRTIO, VHOST, KVM, DOORBELLS, OTHER)

# Linux links folder after folder, so the first function of each marks where a stage begins.
LANDMARKS = {
    "_stext": OTHER,
    "__traceiter_sched_kthread_stop": SCHEDULER,
    "__traceiter_contention_begin": OTHER,
    "__traceiter_timer_init": SCHEDULER,
    "futex_hash": OTHER,
    "I_BDEV": BLOCK,
    "lockref_get": OTHER,
    "virtio_check_driver_offered_feature": VIRTIO,
    "tty_name": OTHER,
    "sock_from_file": NET,
    "pcibios_align_resource": OTHER,
    "__cpuidle_text_start": SCHEDULER,
    "__cpuidle_text_end": OTHER,
    "__sched_text_start": SCHEDULER,
    "__sched_text_end": OTHER,
}
BY_NAME = {
    r"rep_movs_alternative|copy_user_\w+|_*mem(cpy|set|move)(_orig)?|clear_page_\w+": COPIES,
    r".* \[(brd|nvme\w*)\]": BLOCK,
    r".* \[(tun|bridge|veth)\]": NET,
    r".* \[virtio\w*\]": VIRTIO,
    r".* \[vhost\w*\]": VHOST,
    r".* \[kvm\w*\]": KVM,
    r".* \[cokern\w*\]": DOORBELLS,
}


@dataclass(frozen=True)
class Function:
    name: str
    stage: str


class Symbols:
    """One kernel's /proc/kallsyms."""

    def __init__(self, path: Path) -> None:
        lines = (line.split() for line in path.read_text().splitlines())
        code = sorted((int(at, 16), " ".join(name)) for at, kind, *name in lines if kind in "tTwW")
        self.addresses = [address for address, _ in code]
        self.names = [name for _, name in code]
        # One that this kernel has in a module marks nothing, and BY_NAME covers that module.
        if missing := LANDMARKS.keys() - {name.split()[0] for name in self.names}:
            raise BenchError(f"{path} lacks {', '.join(sorted(missing))}; update LANDMARKS")
        self.landmarks = [(at, LANDMARKS[name]) for at, name in code if name in LANDMARKS]

    def function(self, address: int) -> Function:
        if address < KERNEL_START:
            return Function(PROGRAMS, PROGRAMS)
        name = self.names[bisect(self.addresses, address) - 1]
        for pattern, stage in BY_NAME.items():
            if re.fullmatch(pattern, name):
                return Function(name, stage)
        passed = [stage for start, stage in self.landmarks if start <= address]
        return Function(name, passed[-1] if passed else OTHER)


# For the host and for the guest, the instructions of each function.
Profile = dict[str, Counter[Function]]


def read(folder: Path, guest_place: str | None, rows: Sequence[str]) -> dict[str, Profile]:
    """`guest_place` is where the subject's own kernel runs, if it has one."""
    symbols = {
        "host": Symbols(folder / "host.symbols"),
        "guest": Symbols(folder / "subject.symbols"),
    }
    known: dict[tuple[str, str], Function] = {}
    samples: dict[str, Profile] = defaultdict(lambda: {side: Counter() for side in symbols})
    for line in (folder / "profile").read_text().splitlines():
        sample, place, address, count = line.split()
        side = "guest" if place == guest_place else "host"
        if (side, address) not in known:
            known[side, address] = symbols[side].function(int(address, 16))
        samples[sample][side][known[side, address]] += int(count)
    if len(samples) != len(rows):
        raise BenchError(f"{folder} has {len(samples)} profiles for {len(rows)} rows")
    return dict(zip(rows, samples.values(), strict=True))


def by_stage(row: str, columns: dict[str, tuple[Counter[Function], float]]) -> Report:
    """Each column has its counts, and how many operations they were for."""
    title = f"Where the instructions of {row} go"
    report = Report(f"profile-{row}", title, [["stage", *columns]], {})
    for stage in (*STAGES, "all"):
        costs = [
            sum(count for function, count in counts.items() if stage in (function.stage, "all"))
            / operations
            for counts, operations in columns.values()
        ]
        if max(costs) >= 10:
            report.table.append([stage, *(f"{cost:,.0f}" for cost in costs)])
    for name, (counts, operations) in columns.items():
        report.figures[name] = {
            function.name: round(count / operations)
            for function, count in counts.most_common()
            if count >= 10 * operations
        }
    return report


def reports(
    site: Site, places: Mapping[str, str | None], results: Results, rows: Sequence[str]
) -> Iterator[Report]:
    """One for each row, of the subjects in `places`."""
    counts = {name: read(site.folder / name, place, rows) for name, place in places.items()}
    for row in rows if places else ():
        columns = {
            f"{name}: {side}": (functions, results[name][row]["operations"])
            for name in places
            for side, functions in counts[name][row].items()
            if functions.total() >= IDLE * results[name][row]["operations"]
        }
        yield by_stage(row, columns)
