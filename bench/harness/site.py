"""Where a measurement runs: in labs that count instructions, or on this machine."""

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

INSIDE = Path(__file__).resolve().parents[1] / "inside"
XAPIC, X2APIC = "xapic", "x2apic"
# QEMU counts instructions many times more slowly with x2APIC.
TIMEOUT_SECONDS = {XAPIC: 3600, X2APIC: 7200}
# However the command ends, its processes, guests, interfaces and files end with it.
APART = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-ec"]
MOUNTS = "mount -t tmpfs run /run; mount -t tmpfs shm /dev/shm; mount -t sysfs sys /sys"
APART += [f'{MOUNTS}; ip link set lo up; "$@"', "sh"]
# No namespace holds these.
RAM_DISKS = Path("/sys/module/brd")
REGIONS = [f"cokern-bench-{name}" for name in ("host", "guest", "modules")]

Command = Sequence[str | Path]


class BenchError(Exception):
    """A measurement could not be made."""


def output_of(command: Command, folder: Path | None = None) -> str:
    """stderr is left to the user, since it says why a command failed."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        )
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}; use `make bench`") from error
    if done.returncode:
        raise BenchError(f"`{shlex.join(words)}` ended with status {done.returncode}")
    return done.stdout


def cores() -> list[int]:
    """A thread of each core that this process may use. Two of one core would share its caches."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings"
    threads = sorted(os.sched_getaffinity(0), reverse=True)
    return sorted({Path(siblings.format(cpu)).read_text(): cpu for cpu in threads}.values())


@dataclass(frozen=True)
class Site:
    """What a command leaves in its current folder stays in `folder`."""

    prefix: Path
    # The lab's, or None for this machine.
    kernel: str | None
    folder: Path
    apic: str = XAPIC

    @property
    def is_lab(self) -> bool:
        return self.kernel is not None

    @property
    def unit(self) -> str:
        return "instructions" if self.is_lab else "nanoseconds"

    @property
    def kernels(self) -> Path:
        return self.prefix / "lib/cokern/lab" if self.is_lab else Path("/")

    @property
    def release(self) -> str:
        if not self.is_lab:
            return os.uname().release
        for image in self.kernels.glob(f"boot/vmlinuz-{self.kernel}.*"):
            return image.name.removeprefix("vmlinuz-")
        raise BenchError(f"{self.prefix} has no {self.kernel} kernel for the lab; use `make bench`")

    def program(self, name: str) -> Path:
        return self.prefix / "bench" / name

    def within(self, name: str) -> Self:
        return replace(self, folder=self.folder / name)

    def can_guard(self) -> bool:
        if self.is_lab:
            return True
        check: Command = [self.prefix / "bin/cokern", "check", "--json"]
        try:
            return bool(json.loads(output_of(check))["guard"])
        except BenchError as error:
            raise BenchError("this machine cannot run guests; `cokern check` says why") from error

    def has(self, least_cores: int, least_gib: int) -> bool:
        available_kib = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]
        return self.is_lab or (
            len(cores()) >= least_cores and int(available_kib) >> 20 >= least_gib
        )

    def run(
        self,
        command: Command,
        *,
        cpus: int = 2,
        memory: str = "2G",
        lab: Sequence[str] = (),
        qemu: Command = (),
        counted: bool = True,
    ) -> str:
        """By default a lab has room for a host and one guest."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.is_lab:
            return self._run_here(command)
        options = [
            f"--kernel={self.kernel}",
            f"--cpus={cpus}",
            f"--memory={memory}",
            f"--timeout={TIMEOUT_SECONDS[self.apic]}",
            # Counting implies xAPIC, and --xen takes no --apic.
            *([] if counted and self.apic == XAPIC else [f"--apic={self.apic}"]),
            *(["--icount"] if counted else []),
            *lab,
            *(f"--qemu-arg={argument}" for argument in qemu),
        ]
        cokern = self.prefix / "bin/cokern"
        env = ["env", "COUNTED=1"] if counted else []
        return output_of([cokern, "lab", *options, "--", *env, *command], self.folder)

    def _run_here(self, command: Command) -> str:
        programs = f"{self.prefix / 'bin'}:/usr/sbin:/sbin:{os.environ['PATH']}"
        env = ["env", f"PATH={programs}"]
        limit = ["timeout", "--foreground", "--signal=KILL", str(TIMEOUT_SECONDS[XAPIC])]
        had_ram_disks = RAM_DISKS.exists()
        try:
            return output_of((*env, *limit, *APART, *command), self.folder)
        finally:
            if RAM_DISKS.exists() and not had_ram_disks:
                output_of([*env, "modprobe", "--remove", "--wait=10000", "brd"])
            if left := [name for name in REGIONS if Path("/dev/cokern", name).exists()]:
                output_of([*env, "cokern", "shm", "rm", *left])
