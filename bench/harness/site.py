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
APART += ['mount -t tmpfs run /run; mount -t sysfs sys /sys; ip link set lo up; "$@"', "sh"]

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
        check: Command = [self.prefix / "bin/cokern", "check", "--json"]
        return self.is_lab or bool(json.loads(output_of(check))["guard"])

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
            path = f"PATH={self.prefix / 'bin'}:/usr/sbin:/sbin:{os.environ['PATH']}"
            limit = ["timeout", "--foreground", "--signal=KILL", str(TIMEOUT_SECONDS[XAPIC])]
            return output_of(("env", path, *limit, *APART, *command), self.folder)
        options = [
            f"--kernel={self.kernel}",
            f"--cpus={cpus}",
            f"--memory={memory}",
            f"--timeout={TIMEOUT_SECONDS[self.apic]}",
            *(["--icount"] if counted else []),
            *([f"--apic={X2APIC}"] if self.apic == X2APIC else []),
            *lab,
            *(f"--qemu-arg={argument}" for argument in qemu),
        ]
        cokern = self.prefix / "bin/cokern"
        return output_of([cokern, "lab", *options, "--", "env", "COUNTED=1", *command], self.folder)
