"""What every subject is to the benchmark: a shell that takes commands.

The host's work stays on the first core, and a subject has the second to itself.
"""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

MEMORY_MIB = 512
ARCHIVE = "userland.cpio"
BRIDGE = "bench0"
DISK = "/dev/ram0"
# In a lab that counts instructions, and not on a real machine.
COUNTED = "COUNTED" in os.environ
# For a hypervisor's guest. cokern's have the same, or no need of them.
KERNEL_ARGUMENTS = "quiet panic=-1 nokaslr tsc=reliable no_timer_check cryptomgr.notests"
# Process 1 is given each word that Linux does not know, but for those before rdinit.
KERNEL_ARGUMENTS += " initcall_blacklist=jent_mod_init rdinit=/init"
END = "end of the answer"
UNPACKERS = [(b"\xfd7zXZ", "xz", 4), (b"\x28\xb5\x2f\xfd", "zstd", 4), (b"\x1f\x8b", "gzip", 0)]


def cores() -> list[list[int]]:
    """The threads of each."""
    found: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")
        found.setdefault(siblings.read_text(), []).append(cpu)
    return list(found.values())


# Under Xen, dom0 does not see the lab's other CPUs.
CORES = [[cpu] for cpu in range(8)] if COUNTED else cores()
HOST_CPU, *GUEST_CPUS = (threads[0] for threads in CORES)
GUEST_CPU = GUEST_CPUS[0]
HOST_CPUS = [cpu for threads in CORES if GUEST_CPU not in threads for cpu in threads]


def host(script: str) -> str:
    done = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def unpack_kernel() -> None:
    """A hypervisor gets it unpacked, as cokern does."""
    image = Path(f"/boot/vmlinuz-{os.uname().release}").read_bytes()
    start = (1 + image[0x1F1]) * 512 + int.from_bytes(image[0x248:0x24C], "little")
    packed = image[start:][: int.from_bytes(image[0x24C:0x250], "little")]
    for magic, program, added in UNPACKERS:
        if packed.startswith(magic):
            image = subprocess.check_output([program, "-dc"], input=packed[: len(packed) - added])
    Path("/run/vmlinux").write_bytes(image)


class Machine:
    """There are no timeouts here, since the lab's clock leaps. The whole run has one."""

    def __init__(self, command: Sequence[str]) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.read_until("ready")

    def read_until(self, last: str = END) -> str:
        assert self.process.stdout
        lines: list[str] = []
        for line in self.process.stdout:
            if line == f"{last}\n":
                return "".join(lines)
            lines.append(line)
        raise SystemExit(f"the subject ended early, after this output:\n{''.join(lines)}")

    def tell(self, script: str) -> None:
        print(f"{script}\necho {END}", file=self.process.stdin, flush=True)

    def ask(self, script: str) -> str:
        self.tell(script)
        return self.read_until()

    def settle(self) -> None:
        """The end of a boot is still at work: deferred frees, and the TSC's second calibration."""
        self.ask("busybox sleep 3")

    def end(self) -> None:
        """Its shell ends with its input, and a guest with its shell."""
        self.process.communicate("exit\n")

    def save_symbols(self) -> None:
        """For a profile."""
        host("cat /proc/kallsyms >host.symbols")
        Path("subject.symbols").write_text(self.ask("busybox cat /proc/kallsyms"))


def ask_all(machines: Sequence[Machine], script: str) -> None:
    for machine in machines:
        machine.tell(script)
    for machine in machines:
        machine.read_until()
