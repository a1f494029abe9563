"""Starts each subject, on the same root in its own RAM."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator, Sequence

import kvm
import xen
from shell import ARCHIVE, BRIDGE, DISK, GUEST_CPU, HOST_CPU, MEMORY_MIB, Machine, host


def enter() -> list[str]:
    archive = shlex.quote(os.path.abspath(ARCHIVE))
    unpack = f"mount -t tmpfs -o huge=never root /mnt; cd /mnt; busybox cpio -i <{archive}"
    return ["sh", "-ec", f"{unpack} 2>/dev/null; exec chroot . /init"]


def alone(*, net: bool = False, disk: bool = False, cpus: str = str(GUEST_CPU)) -> Machine:
    """The host's own kernel, which may have only one CPU."""
    cpus = cpus if os.cpu_count() != 1 else str(HOST_CPU)
    return Machine(["taskset", "--cpu-list", cpus, "unshare", "--mount", *enter()])


def cokern_run(subject: str, cpu: int = GUEST_CPU, memory: int = MEMORY_MIB) -> list[str]:
    guard = ["--guard", "--root=host"] if subject == "guarded" else []
    return ["cokern", "run", f"--cpuset-cpus={cpu}", "--split-cores", f"-m{memory}M", *guard]


def guest(subject: str, more: Sequence[str] = (), cpu: int = GUEST_CPU) -> Machine:
    # The lab's own kernel has nokaslr when it counts instructions.
    return Machine([*cokern_run(subject, cpu), "-i", "--append=nokaslr", *more, "--", *enter()])


PEERS: dict[str, Callable[..., Machine]] = {"alone": alone, "kvm": kvm.start, "xen": xen.start}


def start(subject: str, *, net: bool = False, disk: bool = False) -> Machine:
    os.sched_setaffinity(0, {HOST_CPU})
    if subject in PEERS:
        machine = PEERS[subject](net=net, disk=disk)
    else:
        machine = guest(subject, [f"--net=bridge={BRIDGE}"] * net + [f"--disk={DISK}"] * disk)
    if disk and subject != "alone":
        machine.ask('for disk in /sys/block/*vd*; do echo none >"$disk/queue/scheduler"; done')
    return machine


def disk_of(subject: str) -> str:
    return {"alone": DISK, "xen": "/dev/xvda"}.get(subject, "/dev/vda")


@contextlib.contextmanager
def ram_disks(count: int, mib: int) -> Iterator[None]:
    if os.path.exists(DISK):
        raise SystemExit(f"the benchmark would overwrite {DISK}; unload brd first")
    host(f"modprobe brd rd_nr={count} rd_size={mib << 10}")
    try:
        # brd allocates a page when it is first written.
        for index in range(count):
            host(f"dd if=/dev/zero of=/dev/ram{index} bs=1M count={mib} oflag=direct status=none")
        yield
    finally:
        host("rmmod brd")
