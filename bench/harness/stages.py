"""What `cokern run -- true` costs, stage by stage, from ftrace in both kernels.

A guest that only runs `true` cannot hand its trace over. So the stages of its boot come from a
second run, and the others from the plain one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from .report import Choice, Report
from .site import INSIDE, BenchError, Site
from .trace import Span, Trace, covered

# Their numbers in abi/cokern_ioctl.h.
LEND_CPU, LEND_RAM, LEND_LOW_SLOT, START, BOOTED, STOP = (
    rf"sys_ioctl\(fd: \w+, cmd: \w*cb{number:x}," for number in (0x82, 0x83, 0x84, 0x87, 0x88, 0x8A)
)
EXEC = "sched_process_exec: "


@dataclass(frozen=True)
class Stage:
    name: str
    elapsed: int
    # While any CPU ran a task; unknown where the guest runs and is not traced.
    busy: int | None

    def cells(self) -> list[str]:
        waiting = None if self.busy is None else self.elapsed - self.busy
        counts = (self.elapsed, self.busy, waiting)
        return [self.name, *("" if count is None else f"{count / 1e6:,.0f}" for count in counts)]


def stages(start: int, ends: dict[str, int], busy: Sequence[Span] | None) -> list[Stage]:
    result = []
    for name, end in ends.items():
        if end < start:
            raise BenchError(f"the traces put the end of '{name}' before its start")
        result.append(Stage(name, end - start, covered(busy, (start, end)) if busy else None))
        start = end
    return result


def session_opens(host: Trace) -> int:
    """The supervisor connects to the agent once the guest is up."""
    return host.first(r"sys_connect\(", after=host.first(BOOTED).time).time


def kernel_starts(guest: Trace, log: str) -> int:
    """The first traced message is in the log too, which dates it from the kernel's start."""
    message = guest.first("console: ")
    text = re.escape(message.text.removeprefix("console: "))
    logged = re.search(rf"^\[ *(\d+)\.(\d{{6}})\] {text}$", log, flags=re.MULTILINE)
    if not logged:
        raise BenchError(f"the guest's log lacks the first message of {guest.path}")
    return message.time - int(logged[1] + logged[2]) * 1000


def before_boot(host: Trace) -> list[Stage]:
    start = host.first(EXEC).time
    ends = {
        "CLI and planning": host.first(EXEC, after=start).time,
        "supervisor, initramfs, back ends": host.first(LEND_RAM).time,
        "lend and zero RAM": host.first(LEND_CPU).time,
        "take the CPU": host.first(LEND_LOW_SLOT).time,
        "load the kernel, wire devices": host.first(START).time,
    }
    return stages(start, ends, host.busy(start))


def boot(host: Trace, guest: Trace, log: str) -> list[Stage]:
    start = host.first(START).time
    ends = {
        "enter the kernel": kernel_starts(guest, log),
        "boot the kernel": guest.first(EXEC + "filename=/init ").time,
        "load modules": host.first(BOOTED).time,
        "set up devices and the root": session_opens(host),
    }
    # The task that boots a kernel is the one that later idles.
    first_task = (start, guest.first("sched_switch: ").time)
    return stages(start, ends, [first_task, *guest.busy(start), *host.busy(start)])


def after_boot(host: Trace) -> list[Stage]:
    start, stop = session_opens(host), host.first(STOP).time
    # The shell's wait for `cokern run` is the last to return.
    end = max(event.time for event in host.events if event.text.startswith("sys_wait4 ->"))
    return [
        *stages(start, {"run the command, power off": stop}, None),
        *stages(stop, {"stop and reclaim": end}, host.busy(start)),
    ]


def measure(site: Site, _: Choice) -> Iterator[Report]:
    site.run([INSIDE / "stages.sh"])
    plain, host, guest = (
        Trace(site.folder / f"{name}.trace") for name in ("plain", "host", "guest")
    )
    log = (site.folder / "guest.log").read_text(errors="replace")

    before, after = before_boot(plain), after_boot(plain)
    all_stages = [*before, *boot(host, guest, log), *after]
    # The short stage that cannot be split counts as busy.
    busy = sum(stage.elapsed if stage.busy is None else stage.busy for stage in all_stages)
    total = Stage("all stages", sum(stage.elapsed for stage in all_stages), busy)
    plain_boot = session_opens(plain) - plain.first(START).time
    check = Stage("the plain run", plain_boot + sum(part.elapsed for part in before + after), None)

    table = [["stage", "elapsed", "busy", "waiting"]]
    table += [stage.cells() for stage in (*all_stages, total, check)]
    figures: dict[str, object] = {
        "stages": [asdict(stage) for stage in all_stages],
        "busy": busy,
        "elapsed": total.elapsed,
        "plain_elapsed": check.elapsed,
    }
    yield Report("stages", "`run -- true`, in millions of instructions", table, figures)
