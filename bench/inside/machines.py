"""Starts each subject, on the same root in its own RAM."""

import os
import shlex
from collections.abc import Callable, Sequence

import kvm
import xen
from shell import ARCHIVE, BRIDGE, DISK, GUEST_CPU, HOST_CPU, MEMORY_MIB, Machine, host


def enter() -> list[str]:
    archive = shlex.quote(os.path.abspath(ARCHIVE))
    mount = f"exec 3<{archive}; mount -t tmpfs -o huge=never root /mnt; cd /mnt"
    return ["sh", "-ec", f"{mount}; busybox cpio -i <&3 2>/dev/null; exec chroot . /init 3<&-"]


def alone(cpus: str = str(GUEST_CPU)) -> Machine:
    """The host's own kernel, which may have only one CPU."""
    cpus = cpus if os.cpu_count() != 1 else str(HOST_CPU)
    return Machine(["taskset", "--cpu-list", cpus, "unshare", "--mount", *enter()])


def cokern_run(subject: str, cpu: int = GUEST_CPU, memory: int = MEMORY_MIB) -> list[str]:
    guard = ["--guard", "--root=host"] if subject == "guarded" else []
    place = [f"--cpuset-cpus={cpu}", "--split-cores", f"-m{memory}M"]
    # The lab's own kernel has nokaslr when it counts instructions.
    return ["cokern", "run", *place, "--append=nokaslr", *guard]


def guest(subject: str, more: Sequence[str] = (), cpu: int = GUEST_CPU) -> Machine:
    return Machine([*cokern_run(subject, cpu), "-i", *more, "--", *enter()])


PEERS: dict[str, Callable[..., Machine]] = {"kvm": kvm.start, "xen": xen.start}


def start(subject: str, *, net: bool = False, disk: bool = False) -> Machine:
    os.sched_setaffinity(0, {HOST_CPU})
    if subject == "alone":
        return alone()
    if subject in PEERS:
        machine = PEERS[subject](net=net, disk=disk)
    else:
        machine = guest(subject, [f"--net=bridge={BRIDGE}"] * net + [f"--disk={DISK}"] * disk)
    if disk:
        machine.ask('for disk in /sys/block/*vd*; do echo none >"$disk/queue/scheduler"; done')
    return machine


def disk_of(subject: str) -> str:
    return {"alone": DISK, "xen": "/dev/xvda"}.get(subject, "/dev/vda")


def make_ram_disks(count: int, mib: int) -> None:
    """On a real machine, the harness unloads them."""
    if os.path.exists(DISK):
        raise SystemExit(f"the benchmark would overwrite {DISK}; unload brd, or name other rows")
    host(f"modprobe brd rd_nr={count} rd_size={mib << 10}")
    # brd allocates a page when it is first written.
    for index in range(count):
        host(f"dd if=/dev/zero of=/dev/ram{index} bs=1M count={mib} oflag=direct status=none")
