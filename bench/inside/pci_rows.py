#!/usr/bin/python3
"""pci_rows.py SUBJECT MARKER DEPTH...: reads the lab's NVMe, and runs MARKER around each sample.

Prints, as JSON, how many reads and interrupts each sample of each depth had.
"""

import json
import os
import re
import sys

import machines
from samples import fio_command
from shell import HOST_CPU, Machine, host

ADDRESS = "00:10.0"
# After one more, which warms up.
SAMPLES = 3
READS = 30000


def interrupts(machine: Machine) -> int:
    rows = re.findall(r":([ \d]+) .* nvme0q[1-9]", machine.ask("busybox cat /proc/interrupts"))
    return sum(int(count) for row in rows for count in row.split())


def read(machine: Machine, depth: str, marker: str) -> dict[str, int]:
    command = [
        fio_command("/dev/nvme0n1", "read", int(depth)),
        f"--output=/dev/null --name=sample --number_ios={READS}",
        f"--exec_prerun={marker} --exec_postrun={marker}" if marker else "",
    ]
    before = interrupts(machine)
    machine.ask(" ".join(command))
    return {"reads": READS, "interrupts": interrupts(machine) - before}


def start(subject: str) -> Machine:
    os.sched_setaffinity(0, {HOST_CPU})
    if subject == "alone":
        # At its best: DMA is not translated, as a guest has no mappings to make either.
        host(f"echo identity >/sys/bus/pci/devices/0000:{ADDRESS}/iommu_group/type; modprobe nvme")
        return machines.alone(cpus=str(HOST_CPU))
    return machines.guest(subject, [f"--pci={ADDRESS}"])


def main() -> None:
    subject, marker, *depths = sys.argv[1:]
    machine = start(subject)
    machine.settle()
    # Linux gives a device with one queue, as on one CPU, a scheduler.
    machine.ask('for file in /sys/block/nvme*/queue/scheduler; do echo none >"$file"; done')
    read(machine, depths[-1], "")
    results = [[read(machine, depth, marker) for _ in range(SAMPLES)] for depth in depths]
    machine.save_symbols()
    machine.end()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
