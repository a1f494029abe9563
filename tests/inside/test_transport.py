"""Data and interrupts go round the supervisor, and the agent obeys nobody else."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from support import host
from support.guests import Shell
from support.programs import NOBODY, Process, execute, wait_until

# Prints all that the agent answers to a wrong token and what looks like a session's start.
CALLER = """
import ctypes, socket, struct, sys
cid, own_port = map(int, sys.argv[1:])
with socket.socket(socket.AF_VSOCK) as agent:
    # Python cannot set the connect timeout, whose default is too short for an emulator.
    timeout = struct.pack("qq", 60, 0)
    assert ctypes.CDLL(None).setsockopt(agent.fileno(), socket.AF_VSOCK, 6, timeout, 16) == 0
    agent.bind((socket.VMADDR_CID_ANY, own_port))
    try:
        agent.connect((cid, 700))
        print("connected")
        agent.sendall(bytes(32) + b"\\x10" + bytes(4))
        print(agent.recv(4096))
    except ConnectionError:
        print(b"")
"""


def await_state(pid, state):
    wait_until(lambda: Process.find(pid).state == state, f"process {pid} to be in state {state}")


def context_switches(pid):
    statuses = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    lines = [line for status in statuses for line in status.splitlines()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        await_state(pid, "T")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_session_and_files_go_on_while_the_supervisor_is_stopped(guest, tmp_path):
    with Shell(guest) as shell, stopped(guest.info()["supervisor_pid"]):
        (tmp_path / "new").write_text("written since\n" * 50_000)
        assert shell.ask(f"uniq -c {tmp_path}/new").split() == ["50000", "written", "since"]
        shell.ask("echo the console goes on >/dev/hvc0")
        guest.await_log("the console goes on")


def test_an_idle_supervisor_is_small_and_never_wakes(guest):
    supervisor = guest.info()["supervisor_pid"]
    with Shell(guest) as shell:
        lines = len(guest.log().splitlines())
        await_state(supervisor, "S")
        switches = context_switches(supervisor)
        shell.ask("sleep 5")
        woken = context_switches(supervisor) - switches
    # It copies each message of the guest's kernel, and a slow emulator can cause one.
    assert woken == 0 or len(guest.log().splitlines()) > lines
    assert host.sizes(host.read(f"/proc/{supervisor}/status"))["RssAnon"] <= 5 * host.MIB


def test_both_kernels_count_doorbells(guest):
    def counts():
        (on_host,) = host.doorbells()
        (in_guest,) = host.doorbells(guest.sh("cat /proc/interrupts"))
        return sum(on_host.counts), sum(in_guest.counts)

    first, second = counts(), counts()
    assert second[0] > first[0] and second[1] > first[1]


def test_io_survives_moving_the_guests_doorbell(guest, tmp_path):
    (tmp_path / "data").write_bytes(bytes(8 * host.MIB))
    with Shell(guest) as shell:
        (first,) = host.doorbells(shell.interrupts())
        move = f"echo $cpu >/proc/irq/{first.number}/smp_affinity_list"
        shell.ask(
            f"(while ! [ -e /tmp/read ]; do for cpu in 0 1; do {move}; sleep 0.01; done; done) &\n"
            f"for pass in 1 2 3; do\n"
            f"  cmp -n {8 * host.MIB} {tmp_path}/data /dev/zero; echo 1 >/proc/sys/vm/drop_caches\n"
            f"done; touch /tmp/read; wait $!"
        )
        (last,) = host.doorbells(shell.interrupts())
    assert all(new > old for old, new in zip(first.counts, last.counts, strict=True))
    guest.check_alive()


@pytest.mark.parametrize(
    ("user", "own_port"), [(NOBODY, 5000), ({}, 5001), ({}, 1023)], ids=["user", "root", "low-port"]
)
def test_the_agent_gives_nothing_without_the_token(guest, user, own_port):
    cid = guest.info()["cid"]
    caller = execute(sys.executable, "-c", CALLER, str(cid), str(own_port), cwd="/", **user)
    lines = caller.output().splitlines()
    assert lines[-1] == "b''"
    if own_port < 1024:
        assert lines[0] == "connected"
    guest.check_alive()
