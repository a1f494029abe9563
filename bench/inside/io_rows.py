#!/usr/bin/python3
"""io_rows.py SUBJECT MARKER ROW...: prints each row's samples as JSON.

MARKER is a program that runs before and after a part of each row, for a profile, or else is empty.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import machines
from samples import Samples, fio_command, ping_command, ping_samples, print_results
from shell import BRIDGE, COUNTED, HOST_CPU, Machine, host

# After one more, which warms up.
SAMPLES = 3
TCP_LENGTH = "--bytes 448M" if COUNTED else "--time 2"
TCP_INTERVAL = 0.1
TCP_UNIT = 64 << 10
DISK_MIB = 16
DISK_MILLISECONDS = 100
HOST_ADDRESS, OUTSIDE_ADDRESS, GUEST_ADDRESS = (f"192.0.2.{last}" for last in (1, 2, 3))


@dataclass
class Bench:
    machine: Machine
    address: str
    disk: str
    marker: str

    def client(self, command: str) -> str:
        """Its output waits in a file, or whatever reads it would be counted too."""
        mark = self.marker or ":"
        return host(f"{mark}; {command} >/run/output; {mark}; cat /run/output")


def ping(bench: Bench) -> Samples:
    return ping_samples(bench.client(ping_command(bench.address)))


def tcp(bench: Bench, *, outside: bool, reverse: bool = False) -> Samples:
    """The samples are the receiver's intervals, but for the first and the last."""
    command = [
        "ip netns exec outside" if outside else "",
        f"iperf3 --client {bench.address} {TCP_LENGTH} --interval {TCP_INTERVAL} --json",
        "--reverse" if reverse else "--get-server-output",
    ]
    report = json.loads(bench.client(" ".join(command)))
    receiver = report if reverse else report["server_output_json"]
    sums = [interval["sum"] for interval in receiver["intervals"]]
    # An interval with no bytes is a wait for a retransmission, and no work.
    busy = [part for part in sums[1:-1] if part["bytes"]]
    costs = [part["seconds"] * 1e9 * TCP_UNIT / part["bytes"] for part in busy]
    return Samples(costs, sum(part["bytes"] for part in sums) / TCP_UNIT)


def fio(bench: Bench, *, direction: str, depth: int) -> Samples:
    command = [
        fio_command(bench.disk, direction, depth),
        "--output-format=json --output=fio.json",
        f"--time_based --runtime={DISK_MILLISECONDS}ms --stonewall",
        *["--name=sample"] * (1 + SAMPLES),
        # These belong to the last job.
        f"--exec_prerun={bench.marker} --exec_postrun={bench.marker}" if bench.marker else "",
    ]
    output = bench.machine.ask(f"{' '.join(command)} >&2; busybox cat fio.json")
    results = [job[direction] for job in json.loads(output[output.index("{") :])["jobs"]]
    return Samples([1e9 / result["iops"] for result in results[1:]], results[-1]["total_ios"])


def memcached(bench: Bench) -> Samples:
    """memcaslap's default mix: nine gets to a set. Only the last sample is profiled."""
    server = f"{os.environ['PROGRAMS']}/peers/usr/bin/memcached"
    bench.machine.ask("busybox mkdir -p /etc")
    bench.machine.ask(f"echo root:x:0:0::/: >/etc/passwd; {server} -d -u root -t 1 -l 0.0.0.0")
    bench.machine.ask("busybox sleep 0.5")
    command = f"memcaslap -s {bench.address}:11211 -T 1 -c 16 -w 1k -X 64 -t 1s"
    _, *outputs = *(host(command) for _ in range(SAMPLES)), bench.client(command)
    costs = []
    for output in outputs:
        counts = dict(re.findall(r"(\w+): +(\d+)", output))
        if counts["get_misses"] != "0" or counts["cmd_get"] == "0":
            raise SystemExit(f"memcached lost what it was given:\n{output}")
        costs.append(1e9 / int(counts["TPS"]))
    return Samples(costs, int(counts["Ops"]))


NET_ROWS: dict[str, Callable[[Bench], Samples]] = {
    "ping": ping,
    "tcp-from-host": partial(tcp, outside=False),
    "tcp-from-outside": partial(tcp, outside=True),
    "tcp-to-outside": partial(tcp, outside=True, reverse=True),
    "memcached": memcached,
}
DISK_ROWS: dict[str, Callable[[Bench], Samples]] = {
    f"disk-{direction}-{depth}": partial(fio, direction=direction, depth=depth)
    for direction in ("read", "write")
    for depth in (1, 32)
}


def make_network() -> None:
    """A bridge, whose one veth stands for the NIC that the host shares."""
    host(f"""
        ip link add {BRIDGE} address 02:00:00:00:00:01 up type bridge
        ip address add {HOST_ADDRESS}/24 dev {BRIDGE}
        ip netns add outside
        ip link add uplink master {BRIDGE} up type veth peer name eth0 netns outside
        ip -n outside address add {OUTSIDE_ADDRESS}/24 dev eth0
        ip -n outside link set eth0 up
    """)


def start(subject: str, marker: str, *, net: bool, disk: bool) -> Bench:
    if net:
        make_network()
    if subject == "alone":
        os.sched_setaffinity(0, {HOST_CPU})
        machine, address = machines.alone(cpus=str(HOST_CPU)), HOST_ADDRESS
    else:
        machine, address = machines.start(subject, net=net, disk=disk), GUEST_ADDRESS
    if net and subject != "alone":
        machine.ask(f"busybox ip address add {GUEST_ADDRESS}/24 dev eth0")
        machine.ask("busybox ip link set eth0 up")
    if net:
        machine.ask(f"iperf3 --server --interval {TCP_INTERVAL} --json --daemon")
    machine.settle()
    return Bench(machine, address, machines.disk_of(subject), marker)


def main() -> None:
    subject, marker, *rows = sys.argv[1:]
    net, disk = (any(row in kind for row in rows) for kind in (NET_ROWS, DISK_ROWS))
    if disk:
        machines.make_ram_disks(1, DISK_MIB)
    bench = start(subject, marker, net=net, disk=disk)
    results = {row: (NET_ROWS | DISK_ROWS)[row](bench) for row in rows}
    if marker:
        bench.machine.save_symbols()
    bench.machine.end()
    print_results(results)


if __name__ == "__main__":
    main()
