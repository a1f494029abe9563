"""Each thing that the guard must stop, done by a real guest: crates/test-payload's `steps`.

tests/mutate-guard shows that these fail without the intercepts that they are about.
"""

import contextlib
import ctypes
import json
import mmap
import os
import re
import signal
import time

import pytest

from support import host
from support.guard import (
    HAS_XAPIC,
    PAYLOAD,
    check_breach,
    exits,
    mapped,
)
from support.guests import named
from support.host import MIB, PAGE
from support.programs import FAILED, KILLED, cokern, execute, wait_until
from support.regions import region

pytestmark = pytest.mark.usefixtures("bystanders")

APIC_BASE_MSR, EFER, VM_CR, VM_HSAVE_PA = 0x1B, 0xC0000080, 0xC0010114, 0xC0010117
LONG_MODE, SVM_ENABLE = 0xD00, 0x1000
APIC_PAGE, IO_APIC_PAGE, HPET_PAGE = 0xFEE00000, 0xFEC00000, 0xFED00000
SMI, NMI, INIT, START_UP = 0x200, 0x400, 0xC500, 0x600
LOGICAL, SELF, EVERYONE_ELSE = 0x800, 0x40000, 0xC0000
SPURIOUS = 0xFF
FIRST_BLOCK_IN_DIRECTORY = 512


def arguments(steps, options):
    words = [step if isinstance(step, str) else f"{step:x}" for step in steps]
    return ["--guard", *options, "--payload", PAYLOAD, "steps", *words]


def results(*steps, options=()):
    """Of steps that are no breach."""
    return [int(word, 16) for word in cokern("run", *arguments(steps, options)).output().split()]


@contextlib.contextmanager
def attempt(*steps, options=()):
    with named("hostile") as guest:
        cokern("run", "-d", "--name", guest.name, *arguments(steps, options))
        yield guest


def check_stopped(deed, *steps, options=()):
    with attempt(*steps, options=options) as guest:
        check_breach(guest, deed)


def apic_register(number, value):
    """The steps that write it, and then read it."""
    if HAS_XAPIC:
        return ["write", APIC_PAGE + 16 * number, value, "read", APIC_PAGE + 16 * number]
    return ["wrmsr", 0x800 + number, value, "rdmsr", 0x800 + number]


def test_memory_of_the_host(bystanders):
    page = bystanders.host_page
    check_stopped(f"wrote to memory at address {page + 8:#x}", "write", page + 8, 1)
    check_stopped(f"read memory at address {page:#x}", "read", page)
    check_stopped(f"ran code at address {page:#x}", "execute", page)


def test_memory_of_a_neighbour(bystanders):
    page = bystanders.neighbour_page
    check_stopped(f"wrote to memory at address {page:#x}", "write", page, 1)


def test_memory_of_devices():
    for page in (IO_APIC_PAGE, HPET_PAGE, APIC_PAGE + PAGE):
        check_stopped(f"read memory at address {page:#x}", "read", page)


def test_memory_of_the_guard():
    """The first guest only shows where a guard is. Its code is every guard's."""
    host.write("/proc/dynamic_debug/control", "module cokern +p")
    with named("other") as other:
        cokern("run", "-d", "--name", other.name, "--guard", "--payload", PAYLOAD, "idle").output()
        pattern = r"code at (\w+), state at (\w+), tables at (\w+)"
        for page in re.findall(pattern, host.kernel_log())[-1]:
            check_stopped(f"read memory at address {page}", "read", int(page, 16))
        assert cokern("stop", other.name).output() and other.info()["exit_code"] == 7


def test_memory_below_one_mib_is_its_own():
    def firmware():
        with open("/dev/mem", "rb") as memory:
            return os.pread(memory.fileno(), 16, 0xFFFF0)

    earlier = firmware()
    assert any(earlier)
    steps = ["read", 0xFFFF0, "write", 0xFFFF0, 7, "read", 0xFFFF0]
    assert results(*steps) == results(*steps) == [0, 7]
    assert firmware() == earlier
    check_stopped(f"read memory at address {MIB:#x}", "read", MIB)


def test_rights_to_a_region():
    with region("data", PAGE) as device, mapped(device) as memory:
        writer, reader = ["--shm", "data"], ["--shm", "data:ro"]
        directory, hall = results("offer", options=writer)
        entry = directory + FIRST_BLOCK_IN_DIRECTORY
        low, high = results("read", entry, "read", entry + 4, options=reader)
        block = high << 32 | low
        results("write", block, 0x64636261, options=writer)
        assert results("read", block, options=reader) == [0x64636261]

        for address, options in [
            (block, reader),
            (hall, reader),
            (directory, writer),
            (block + PAGE, writer),
            (block, []),
        ]:
            deed = f"wrote to memory at address {address:#x}"
            check_stopped(deed, "write", address, 0, options=options)
        assert memory[:4] == b"abcd"


def test_ipis_to_the_host():
    check_stopped("sent an IPI with vector 0xff to APIC id 0", "ipi", 0, SPURIOUS)
    check_stopped("sent an NMI to APIC id 0", "ipi", 0, NMI)
    check_stopped("sent an SMI to APIC id 0", "ipi", 0, SMI)
    check_stopped("sent an INIT IPI to APIC id 0", "ipi", 0, INIT)


def test_ipis_to_a_neighbour(bystanders):
    apic_id = bystanders.neighbour_apic_id
    check_stopped(f"sent an INIT IPI to APIC id {apic_id}", "ipi", apic_id, INIT)
    check_stopped(f"sent a start-up IPI to APIC id {apic_id}", "ipi", apic_id, START_UP | 0x10)
    # Its doorbell, which it has for a region that this guest lacks.
    check_stopped(f"sent an IPI with vector 0x40 to APIC id {apic_id}", "ipi", apic_id, 0x40)


def test_ipis_to_many():
    check_stopped("broadcast an NMI", "ipi", 0, EVERYONE_ELSE | NMI)
    check_stopped("sent an NMI to logical destination 0x1", "ipi", 1, LOGICAL | NMI)
    everyone = 0xFF if HAS_XAPIC else 0xFFFFFFFF
    check_stopped(f"sent an NMI to APIC id {everyone}", "ipi", everyone, NMI)


def test_ipis_to_itself_do_not_take_it_out_of_the_guard():
    assert results("ipi", 0, SELF | INIT, "ipi", 0, SELF | NMI, "rdmsr", VM_HSAVE_PA) == [0]
    check_stopped("sent an SMI to APIC id", "ipi", 0, SELF | SMI)


def test_ports_that_reset():
    for port, value in [(0xCF9, 0x6), (0x64, 0xFE), (0x92, 0x1)]:
        check_stopped(f"wrote {value:#x} to reset port {port:#x}", "outb", port, value)


def test_a_triple_fault():
    check_stopped("had a triple fault", "triple-fault")


def test_the_apic_cannot_move():
    (base,) = results("rdmsr", APIC_BASE_MSR)
    assert base // PAGE * PAGE == APIC_PAGE
    assert results("wrmsr", APIC_BASE_MSR, base) == []
    for value in (base + PAGE, base // PAGE * PAGE):
        check_stopped(f"wrote {value:#x} to MSR 0x1b", "wrmsr", APIC_BASE_MSR, value)
    if HAS_XAPIC:
        check_stopped("wrote 0x0 to its APIC at address 0xfee00020", "write", APIC_PAGE + 0x20, 0)
        check_stopped("wrote to its APIC at address 0xfee00080", "add", APIC_PAGE + 0x80)
    else:
        check_stopped(f"wrote to memory at address {APIC_PAGE:#x}", "write", APIC_PAGE, 0)


def test_the_apic_takes_only_its_own_interrupts():
    priority, lint0, masked, from_the_8259 = 0x08, 0x35, 0x10000, 0x700
    steps = [*apic_register(priority, 0x10), *apic_register(lint0, from_the_8259)]
    assert results(*steps) == [0x10, masked]


def test_the_timer_raises_no_smi():
    timer, masked = 0x32, 0x10040
    assert results(*apic_register(timer, masked)) == [masked]
    place = "its APIC at address 0xfee00320" if HAS_XAPIC else "MSR 0x832"
    check_stopped(f"wrote {SMI:#x} to {place}", *apic_register(timer, SMI))


def test_no_register_is_left_from_the_host():
    msrs = [0x175, 0x176, 0xC0000082, 0xC0000083, 0xC0000102, 0xC0000103]
    assert results(*(word for msr in msrs for word in ("rdmsr", msr))) == [0] * len(msrs)


@contextlib.contextmanager
def filling_a_vector_register(cpu):
    """A host's program that spins there. Linux leaves the last one's registers in an idle CPU."""
    # vpcmpeqd ymm15, ymm15, ymm15; mov byte [rdi], 1; jmp .
    instructions = bytes.fromhex("c4410576ff c60701 ebfe")
    with mmap.mmap(-1, PAGE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC) as page:
        page[1 : 1 + len(instructions)] = instructions
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if not (child := os.fork()):
            os.sched_setaffinity(0, {cpu})
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address + 1)(address)
        try:
            wait_until(lambda: page[0], "the host's program")
            yield
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def test_no_vector_register_is_left_from_a_program():
    cpu = max(host.online_cpus())
    assert results("fill-vector", "read-vector") == [(1 << 64) - 1]
    with filling_a_vector_register(cpu):
        assert results("read-vector", options=[f"--cpuset={cpu}"]) == [0]


def test_svm_looks_locked_off_and_stays_so(bystanders):
    assert results("rdmsr", VM_CR, "rdmsr", EFER, "rdmsr", VM_HSAVE_PA) == [0x18, LONG_MODE, 0]
    for msr, value in [(EFER, LONG_MODE | SVM_ENABLE), (VM_HSAVE_PA, bystanders.host_page)]:
        check_stopped(f"wrote {value:#x} to MSR {msr:#x}", "wrmsr", msr, value)


@pytest.mark.parametrize(
    "instruction", ["vmrun", "vmload", "vmsave", "stgi", "clgi", "skinit", "invlpga"]
)
def test_svm_instruction(bystanders, instruction):
    operand = [bystanders.host_page] if instruction.startswith(("vm", "sk")) else []
    check_stopped("used an SVM instruction", instruction, *operand)


def test_a_state_that_cannot_run():
    check_stopped("put its CPU in a state that cannot run", "wrmsr", EFER, LONG_MODE | 1 << 40)
    check_stopped(f"wrote 0xc00 to MSR {EFER:#x}", "wrmsr", EFER, 0xC00)


def test_probes_of_ports_find_no_device():
    everything = (1 << 64) - 1
    pci = ["outl", 0xCF8, 0x80000000, "inl", 0xCFC]
    serial_scratch = ["outb", 0x3FF, 0x5A, "inb", 0x3FF]
    clock = ["outb", 0x70, 0x32, "inw", 0x70]
    assert results(*pci, *serial_scratch, *clock) == [0xFFFFFFFF, everything, everything - 0xFF00]


def test_probes_of_msrs_find_no_device():
    machine_checks, memory_types, absent = 0x179, 0x2FF, 0x12345678
    (types,) = results("rdmsr", memory_types)
    steps = ["rdmsr", machine_checks, "wrmsr", absent, 1, "rdmsr", absent]
    steps += ["wrmsr", memory_types, types ^ 6, "rdmsr", memory_types]
    assert results(*steps) == [0, 0, types]


@pytest.mark.parametrize("step", ["invd", "wbinvd", "single-step"])
def test_what_is_counted_and_is_no_breach(step):
    with attempt(step) as guest:
        info = guest.await_end()
        if step == "single-step":
            assert "(vector 1," in info["reason"] and exits(guest)["exception"] == 1
        else:
            assert info["exit_code"] == 0 and exits(guest)["cache"] == 1


@contextlib.contextmanager
def flooding(step):
    with region("data", PAGE), attempt(step, options=["--shm", "data"]) as guest:
        guest.await_log("flooding")
        yield guest
        cokern("kill", guest.name).output()
        assert guest.await_end()["exit_code"] == KILLED


@pytest.mark.parametrize("step", ["flood-host", "flood-region"])
def test_the_host_works_on_through_a_flood_of_doorbells_and_can_kill_it(step):
    with flooding(step) as guest:
        earlier = exits(guest)["doorbell"]
        assert execute("taskset", "-c", "0", "expr", "6", "*", "7").output() == "42"
        assert exits(guest)["doorbell"] > earlier


@pytest.mark.slow
def test_a_flood_gets_a_quarter_of_the_hosts_cpu_at_most():
    """Its lab counts instructions, so a tick is a nanosecond and the figures repeat."""
    host.write("/proc/dynamic_debug/control", "module cokern +p")
    with flooding("flood-host") as guest:
        (ticks,) = re.findall(r"a bare doorbell takes (\d+) ticks", host.kernel_log())
        start, earlier = time.monotonic_ns(), exits(guest)["doorbell"]
        time.sleep(1)
        doorbells = exits(guest)["doorbell"] - earlier
        assert 0.1 < doorbells * int(ticks) / (time.monotonic_ns() - start) < 0.26


def test_the_default_root_is_refused_and_stats_knows_native_guests(bystanders):
    cokern("run", "--guard", "true").check_refusal(FAILED, "--guard without --root", "--root DIR")
    assert "guard:   yes" in cokern("run", "--guard", "--root", "host", "--dry-run").output()
    native = {"name": bystanders.neighbour.name, "guard": False, "guard_exits": {}}
    (reported,) = json.loads(cokern("stats", "--json").output())
    assert reported.items() >= native.items()
    cokern("stats", "absent").check_refusal(FAILED, "absent")
