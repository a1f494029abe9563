#!/usr/bin/python3
"""link_rows.py SUBJECT STREAM MARKER ROW...: prints each row's samples as JSON.

"alone" is one guest by itself. STREAM is link_stream. MARKER is a program that runs before and
after each measurement, for a profile, or else is empty.
"""

import sys
from dataclasses import dataclass

import machines
from samples import Samples, ping_command, ping_samples, print_results
from shell import GUEST_CPUS, Machine

# After one more, which warms up.
SAMPLES = 4
WARM_UP_MIB, SAMPLE_MIB = 8, 256
# Counting by function slows the emulator down a great deal.
PROFILED_SAMPLE_MIB = 16
UNITS_A_MIB = 16


@dataclass
class Bench:
    near: Machine
    far: Machine
    stream: str
    marker: str

    def client(self, command: str) -> str:
        """Its output waits in a file, or whatever reads it would be counted too."""
        mark = self.marker or ":"
        return self.near.ask(f"{mark}; {command} >output; {mark}; busybox cat output")

    def of_far(self, attribute: str) -> str:
        return self.near.ask(f"busybox cat /sys/kernel/cokern-links/far/{attribute}").strip()

    def send(self, family: str, own: str, address: str) -> Samples:
        size = PROFILED_SAMPLE_MIB if self.marker else SAMPLE_MIB
        amounts = [WARM_UP_MIB, *[size] * SAMPLES]
        self.far.ask(f"{self.stream} serve {family} {own}")
        output = self.client(f"{self.stream} send {family} {address} {' '.join(map(str, amounts))}")
        costs = [int(time) / (size * UNITS_A_MIB) for time in output.split()[1:]]
        return Samples(costs, sum(amounts) * UNITS_A_MIB)

    def measure(self, row: str) -> Samples:
        is_local = self.near is self.far
        address = "127.0.0.1" if is_local else self.of_far("peer_address")
        if row == "link-ping":
            return ping_samples(self.client(ping_command(address)))
        if row == "link-tcp":
            return self.send("tcp", address, address)
        if is_local:
            return self.send("unix", "socket", "socket")
        return self.send("vsock", "-1", self.of_far("peer_cid"))


def main() -> None:
    subject, stream, marker, *rows = sys.argv[1:]
    near = far = machines.guest(subject, ["--name=far"])
    if subject != "alone":
        near = machines.guest(subject, ["--link=far"], cpu=GUEST_CPUS[1])
    near.settle()
    bench = Bench(near, far, stream, marker)
    results = {row: bench.measure(row) for row in rows}
    if marker:
        near.save_symbols()
    for machine in {near, far}:
        machine.end()
    print_results(results)


if __name__ == "__main__":
    main()
