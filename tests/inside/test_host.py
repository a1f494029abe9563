"""A guest with a distribution's whole configuration leaves the host unharmed."""

import errno
import os
import time
from pathlib import Path

import pytest

from support import host
from support.guests import Shell, detached
from support.programs import wait_until

RTC = Path("/sys/class/rtc/rtc0")
CLOCKSOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
KEYBOARD_DATA, KEYBOARD_COMMAND, AS_IF_TYPED, SHIFT_RELEASED = 0x60, 0x64, 0xD2, 0xAA
# The serial port's line and modem control, and the 8259s' masks and trigger modes.
SETTINGS_PORTS = [0x3FB, 0x3FC, 0x21, 0xA1, 0x4D0, 0x4D1]


def settings():
    with open("/dev/port", "rb", buffering=0) as ports:
        values = {port: os.pread(ports.fileno(), 1, port) for port in SETTINGS_PORTS}
    return values | {"clocksource": host.read(CLOCKSOURCE)}


def clock_offsets():
    return [time.time() - time.monotonic(), int(host.read(RTC / "since_epoch")) - time.time()]


@pytest.fixture(scope="module")
def at_first():
    return {"settings": settings(), "clocks": clock_offsets()}


@pytest.fixture(scope="module")
def lone(at_first):
    """A guest with one CPU, which therefore sends itself no IPI."""
    with detached("lone", "--kernel", "6.1") as guest:
        yield guest


def release_a_key():
    with open("/dev/port", "wb", buffering=0) as ports:
        os.pwrite(ports.fileno(), bytes([AS_IF_TYPED]), KEYBOARD_COMMAND)
        os.pwrite(ports.fileno(), bytes([SHIFT_RELEASED]), KEYBOARD_DATA)


def write_to_the_serial_port():
    host.write("/dev/ttyS0", "the serial port still works " * 4)


def set_an_alarm():
    host.write(RTC / "wakealarm", "+2")


def test_the_hosts_clocks_and_ports_are_as_they_were(at_first, lone):
    assert settings() == at_first["settings"]
    assert clock_offsets() == pytest.approx(at_first["clocks"], abs=5)


@pytest.mark.parametrize(
    ("irq", "cause"), [("1", release_a_key), ("4", write_to_the_serial_port), ("8", set_an_alarm)]
)
def test_the_io_apic_still_delivers_to_the_host(lone, irq, cause):
    def count():
        rows = [row for row in host.interrupts() if row.number == irq]
        return sum(sum(row.counts) for row in rows if "IO-APIC" in row.description)

    # The serial port has its interrupt only while it is open.
    with open(os.open("/dev/ttyS0", os.O_WRONLY | os.O_NOCTTY), "wb"):
        earlier = count()
        cause()
        wait_until(lambda: count() > earlier, f"interrupt {irq}", deadline=60)


def test_the_guest_has_none_of_the_hosts_devices(lone):
    assert "IO-APIC" not in lone.sh("cat /proc/interrupts")
    assert "IOAPIC[" not in lone.log()
    folders = "/sys/bus/pci/devices /sys/bus/serio/devices /sys/class/rtc"
    assert lone.sh(f"find {folders} -mindepth 1; find /dev -name 'ttyS*'") == ""


def test_the_guest_counts_no_ipi_while_the_host_patches_its_code(lone):
    def foreign(text):
        return {name: host.interrupt(name, text).counts for name in ("CAL", "TLB", "NMI", "SPU")}

    assert len(host.online_cpus()) >= 3
    with Shell(lone) as shell:
        assert host.patch_own_code(20) >= 20
        assert foreign(shell.interrupts()) == {name: [0] for name in ("CAL", "TLB", "NMI", "SPU")}
    assert "No irq handler" not in lone.log()


def test_a_lent_cpu_cannot_be_put_online_by_hand(lone):
    (cpu,) = lone.info()["cpus"]
    with pytest.raises(OSError):
        host.write(host.CPUS / f"cpu{cpu}/online", 1)
    assert cpu not in host.online_cpus()
    lone.check_alive()


def test_the_host_does_not_suspend(lone):
    # Were it allowed, it would stop short and come back.
    host.write("/sys/power/pm_test", "freezer")
    with pytest.raises(OSError) as refusal:
        host.write("/sys/power/state", "freeze")
    assert refusal.value.errno == errno.EBUSY
    assert "cannot suspend or hibernate while guests run" in host.kernel_log()
    lone.check_alive()
