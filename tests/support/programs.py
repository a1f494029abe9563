"""Running cokern and other programs. Every wait has a deadline, and none is a measurement."""

import os
import select
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

DEADLINE = 120
USAGE = 2
FAILED = 125
KILLED = 137
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}

BUILD = Path(shutil.which("cokern")).parent.parent
EVERY_BYTE = bytes(range(256))


def release(prefix):
    """The whole release of the lab's kernel 6.1 or 6.12."""
    (folder,) = (BUILD / "test/modules").glob(f"{prefix}.*")
    return folder.name


def misbehave(kernel_release, action, **parameters):
    """The command that makes a kernel do one of the things in tests/module."""
    module = BUILD / "test/modules" / kernel_release / "cokern_test.ko"
    return ["insmod", module, f"action={action}", *(f"{k}={v}" for k, v in parameters.items())]


def wait_until(condition, what, deadline=DEADLINE):
    end = time.monotonic() + deadline
    while not (value := condition()):
        assert time.monotonic() < end, f"waited {deadline} s for {what}"
        time.sleep(0.05)
    return value


@dataclass
class Result:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def error(self):
        return self.stderr.decode(errors="replace")

    def output(self):
        """The text that a successful command printed."""
        assert self.status == 0, f"status {self.status}: {self.error}"
        return self.stdout.decode(errors="replace").strip()

    def check_refusal(self, status, *phrases):
        assert (self.status, self.stdout) == (status, b""), self
        for phrase in phrases:
            assert phrase in self.error, f"{phrase!r} is not in {self.error!r}"
        if status == FAILED:
            assert self.error.count("\n") == 1, f"not one line: {self.error!r}"


def execute(*command, input=b"", timeout=DEADLINE, **options):
    done = subprocess.run(command, input=input, capture_output=True, timeout=timeout, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def cokern(*arguments, **options):
    return execute("cokern", *arguments, **options)


def read_until(descriptor, wanted):
    seen = b""
    end = time.monotonic() + DEADLINE
    while wanted not in seen:
        ready, _, _ = select.select([descriptor], [], [], max(0, end - time.monotonic()))
        chunk = os.read(descriptor, 1 << 16) if ready else b""
        assert chunk, f"no {wanted!r} came after {seen[-2000:]!r}"
        seen += chunk
    return seen


class Background(subprocess.Popen):
    """A cokern command that runs beside the test, and no longer than its `with` block."""

    def __init__(self, *arguments, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        super().__init__(["cokern", *arguments], bufsize=0, **pipes | options)

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)

    def expect(self, wanted):
        return read_until(self.stdout.fileno(), wanted)

    def finish(self):
        stdout, stderr = self.communicate(timeout=DEADLINE)
        return Result(self.returncode, stdout, stderr)


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    state: str
    parent: int

    @classmethod
    def find(cls, pid):
        try:
            with open(f"/proc/{pid}/stat", errors="replace") as file:
                name, _, rest = file.read().partition("(")[2].rpartition(")")
        except (FileNotFoundError, ProcessLookupError):
            return None
        state, parent = rest.split()[:2]
        return cls(int(pid), name, state, int(parent))


def processes():
    found = (Process.find(name) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process]


def children(pid):
    return [process for process in processes() if process.parent == pid]
