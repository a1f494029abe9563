"""`--guard` with Linux: all that a guest can have, no exits at work, and no harm when it turns."""

import ctypes
import fcntl
import mmap
import os
import re
import signal
import struct
import time

import pytest

from support.guard import (
    GUARDED,
    HAS_XAPIC,
    check_breach,
    exits,
    mapped,
)
from support.guests import detached, run
from support.host import PAGE
from support.images import busybox_root, ext4_image, file_in
from support.marks import slow
from support.programs import FAILED, KILLED, cokern, execute, misbehave, release, wait_until
from support.regions import region

pytestmark = pytest.mark.usefixtures("bystanders")

# The agent steers the clock this often, in seconds, and must do so without the host.
CLOCK_PERIOD = 8
VIRTIO_IDS = {"entropy": 4, "vsock": 19}
# From <linux/kvm.h>.
CREATE_VM, CREATE_VCPU, SET_MEMORY, RUN = 0xAE01, 0xAE41, 0x4020AE46, 0xAE80
EXIT_HLT, RESET_PAGE = 5, 0xFFFFF000

# Counts its rounds in a region, which takes no doorbell.
WORKER = """
import mmap, os, struct, time
memory = mmap.mmap(os.open("/dev/cokern/rounds", os.O_RDWR), 4096)
for rounds in range(1, 1 << 32):
    if not os.fork():
        os._exit(sum(bytearray(1 << 16)))
    os.wait()
    time.sleep(0.001)
    struct.pack_into("I", memory, 0, rounds)
"""
SKINIT = """
import ctypes, mmap
code = mmap.mmap(-1, 4096, prot=7)
code.write(bytes.fromhex("0f01dec3"))
ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(code)))()
"""


def check_log(guest):
    log = guest.log()
    assert not re.search("WARNING:|BUG:|Call Trace|unchecked MSR", log), log


def ping(guest, peer):
    assert " 0% packet loss" in guest.sh(f"ping -n -c 2 -i 0.01 -W 30 {peer}")


def link_of(guest):
    """Its slot in the control area, and the address of its first block."""
    with guest.misbehave("show-link") as command:
        command.finish().output()
    lines = guest.sh("rmmod cokern_test; dmesg")
    return re.findall(r"the link has slot (\d+), and a block at (\w+)", lines)[-1]


def check_hosts_kernel_is_not_served(guest):
    """The agent hides it too, so this mounts the root as a hostile kernel would."""
    mount = "mkdir /raw; mount -t virtiofs root /raw; test -e /raw/etc/passwd"
    look = "find /raw/proc /raw/sys /raw/run /volume/proc -mindepth 1 -maxdepth 1"
    assert guest.sh(f"{mount}; {look}") == ""
    assert os.path.exists("/proc/1")


def check_kvm_runs_here():
    execute("modprobe", "kvm_amd").output()
    with open("/dev/kvm", "r+b") as kvm, mmap.mmap(-1, PAGE) as code:
        code[:] = b"\xf4" * PAGE
        address = ctypes.addressof(ctypes.c_char.from_buffer(code))
        machine = fcntl.ioctl(kvm, CREATE_VM, 0)
        fcntl.ioctl(machine, SET_MEMORY, struct.pack("IIQQQ", 0, 0, RESET_PAGE, PAGE, address))
        cpu = fcntl.ioctl(machine, CREATE_VCPU, 0)
        with mmap.mmap(cpu, PAGE) as shared:
            fcntl.ioctl(cpu, RUN, 0)
            assert struct.unpack_from("8xI", shared) == (EXIT_HLT,)
        os.close(cpu)
        os.close(machine)


def test_it_has_every_device_and_keeps_no_link_that_has_closed(tmp_path):
    disk = tmp_path / "disk.img"
    disk.write_bytes(bytes(1 << 20))
    (tmp_path / "volume/proc").mkdir(parents=True)
    execute("mount", "-t", "proc", "proc", tmp_path / "volume/proc").output()
    options = ["--cpus", "2", "--disk", disk, "-v", f"{tmp_path}/volume:/volume", "--net", "nat"]
    with (
        region("data", PAGE) as device,
        mapped(device) as memory,
        detached("guarded", *GUARDED, *options, "--shm", "data") as guest,
    ):
        assert guest.info()["guard"] and guest.sh("nproc") == "2"
        guest.sh(
            "echo disk | taskset -c 1 dd of=/dev/vda conv=fsync; echo volume >/volume/file\n"
            "python3 -ISc 'import mmap, os\n"
            'mmap.mmap(os.open("/dev/cokern/data", os.O_RDWR), 4096)[:6] = b"region"\''
        )
        assert disk.read_bytes()[:5] == b"disk\n" and memory[:6] == b"region"
        assert (tmp_path / "volume/file").read_text() == "volume\n"
        ping(guest, "host")
        check_hosts_kernel_is_not_served(guest)
        execute("umount", tmp_path / "volume/proc").output()
        assert guest.exec("python3", "-ISc", SKINIT).status == 128 + signal.SIGILL
        check_kvm_runs_here()
        counts = exits(guest)
        assert min(counts["ipi"], counts["doorbell"], counts["msr"], counts["port"]) > 0

        with detached("native", "--link", "guarded", "--kernel", "6.1") as peer:
            ping(peer, "guarded.link")
            first = link_of(guest)
        with detached("other", "--link", "guarded", *GUARDED) as peer:
            ping(guest, "other.link")
            slot, block = link_of(guest)
            assert slot == first[0], "the host has not taken the first link back"
        wait_until(lambda: "other" not in guest.sh("ls /sys/kernel/cokern-links"), "the link to go")
        check_log(guest)

        write = " ".join(map(str, misbehave(guest.info()["kernel"], "write", address=block)))
        guest.exec("taskset", "-c", "1", "sh", "-ec", f"while {write}; do rmmod cokern_test; done")
        check_breach(guest, f"wrote to memory at address {block}")
        assert exits(guest)["doorbell"] > counts["doorbell"]


def test_one_cpu_that_works_and_sleeps_takes_no_exit_and_a_triple_fault_stops_it():
    options = ["--kernel", "6.1", "--shm", "rounds", "--", "python3", "-ISc", WORKER]
    with (
        region("rounds", PAGE) as device,
        mapped(device) as memory,
        detached("worker", *GUARDED, *options) as guest,
    ):

        def exits_after(rounds, seconds=0):
            goal = struct.unpack_from("I", memory)[0] + rounds
            time.sleep(seconds)
            wait_until(lambda: struct.unpack_from("I", memory)[0] >= goal, "the worker")
            return exits(guest)

        # Linux reseeds itself from the host's device now and then, which is I/O.
        guest.sh("cd /sys/bus/virtio/drivers/virtio_rng; echo virtio* >unbind")
        lines = guest.log().count("\n")
        earlier, later = exits_after(50), exits_after(100, CLOCK_PERIOD)
        # So is a message, such as that the emulator was late with a timer.
        assert later.pop("doorbell") - earlier.pop("doorbell") <= guest.log().count("\n") - lines
        assert (later.pop("apic") > earlier.pop("apic")) == HAS_XAPIC
        assert later == earlier
        check_log(guest)

        with guest.misbehave("triple-fault") as command:
            assert command.finish().status == FAILED
        check_breach(guest, "had a triple fault")
        assert "Linux version" in guest.log()


@pytest.mark.slow
def test_a_write_to_the_host_ends_a_foreground_run_with_the_reason(bystanders):
    command = misbehave(os.uname().release, "write", address=bystanders.host_page)
    result = run(*GUARDED, "--", *command)
    assert result.status == FAILED
    assert f"wrote to memory at address {bystanders.host_page:#x}" in result.error.splitlines()[-1]


@pytest.mark.parametrize("device", [slow("entropy"), slow("vsock")])
def test_a_back_end_follows_no_descriptor_out_of_its_ram(bystanders, device):
    with detached("hostile", *GUARDED) as guest:
        aim = {"device_id": VIRTIO_IDS[device], "address": bystanders.host_page}
        with guest.misbehave("spoil-ring", part="descriptor", **aim) as command:
            assert command.finish().status == FAILED
        assert f"the {device} device is broken" in guest.await_end()["reason"]


@pytest.mark.parametrize(
    ("action", "sign"), [slow("spin", "every CPU spins"), slow("nmi-storm", "sends NMIs")]
)
def test_it_can_be_killed_whatever_it_does(action, sign):
    with detached("hostile", *GUARDED, "--cpus", "2") as guest, guest.misbehave(action):
        guest.await_log(sign)
        cokern("kill", guest.name).output()
        assert guest.await_end()["exit_code"] == KILLED


@pytest.mark.parametrize("kernel", [slow("6.1"), slow("6.12")])
def test_its_own_endings_are_no_breach(kernel):
    for key, state, reason in [("c", "crashed", "sysrq triggered"), ("b", "exited", "rebooted")]:
        with detached("ends", *GUARDED, "--kernel", kernel, "--cpus", "2") as guest:
            assert guest.sh("uname -r") == release(kernel)
            guest.exec("sh", "-c", f"echo {key} >/proc/sysrq-trigger")
            info = guest.await_end()
            assert info["state"] == state and reason in info["reason"]


@pytest.mark.slow
def test_it_boots_from_a_folder_or_a_disk_and_sees_nothing_else(tmp_path):
    root = busybox_root(tmp_path / "root")
    script = "cat /etc/passwd || echo lasting >/etc/note"
    assert run("--guard", "--root", root, "--", "sh", "-c", script).output() == ""
    assert not (root / "etc/note").exists()
    disk = ext4_image(tmp_path / "root.img", root)
    assert run("--guard", "--root", "disk", "--disk", disk, "--", "sh", "-c", script).output() == ""
    assert file_in(disk, "/etc/note") == "lasting"
