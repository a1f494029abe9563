#!/usr/bin/python3
"""workload_rows.py SUBJECT ROW...: prints each row's samples as JSON."""

import sys
from functools import partial

import machines
from samples import Samples, print_results, timed
from shell import COUNTED, HOST_CPU, Machine, ask_all, host

TWO_COMPILES = "two-compiles"
SAMPLES = 3
# A compile takes the emulator minutes.
COMPILE_SAMPLES = 1 if COUNTED else SAMPLES
# At fixed addresses, every run is the same work.
RUN = "setarch --addr-no-randomize /workload"
DISK_MIB = 32


def make_disks() -> None:
    machines.make_ram_disks(2, DISK_MIB)
    host('mkdir /run/disk; cp -rL "$PROGRAMS/libsodium" /run/disk/source; modprobe ext4')
    for index in range(2):
        host(f"mkfs.ext4 -qF -E nodiscard,lazy_itable_init=0 -d /run/disk /dev/ram{index}")


def beside_the_host(machine: Machine, disk: str) -> Samples:
    """The host compiles too, on a disk of its own."""
    other = machines.alone(cpus=str(HOST_CPU))
    other.ask("DISK=/dev/ram1")
    machine.ask(f"DISK={disk}; busybox mkdir /disk; busybox mount -t ext4 $DISK /disk")
    machine.ask("busybox umount /disk")
    work = partial(ask_all, [machine, other], f"{RUN} {TWO_COMPILES} $DISK")
    samples = Samples([timed(work) for _ in range(COMPILE_SAMPLES)])
    other.end()
    return samples


def by_itself(machine: Machine, row: str) -> Samples:
    work = partial(machine.ask, f"{RUN} {row}")
    return Samples([timed(work) for _ in range(COMPILE_SAMPLES if row == "compile" else SAMPLES)])


def main() -> None:
    subject, *rows = sys.argv[1:]
    disk = TWO_COMPILES in rows
    if disk:
        make_disks()
    machine = machines.start(subject, disk=disk)
    machine.ask("/workload prepare")
    machine.settle()
    results = {row: by_itself(machine, row) for row in rows if row != TWO_COMPILES}
    if disk:
        results[TWO_COMPILES] = beside_the_host(machine, machines.disk_of(subject))
    machine.end()
    print_results(results)


if __name__ == "__main__":
    main()
