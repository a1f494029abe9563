"""--pci: a guest's own driver runs a device, which reaches nothing else and always comes back."""

import os
import re
import signal
import struct

import pytest

from support import guard, host, pci
from support.disks import Storage, digest, digest_in
from support.guard import GUARDED
from support.guests import detached, run
from support.host import MIB, PAGE
from support.marks import slow
from support.network import sh
from support.pci import EDU, IGB, NIC, NVME, TWINS
from support.programs import FAILED, USAGE, cokern, misbehave, wait_until
from support.regions import region

MARK = b"a secret of the guest's, "
READ_FOR_EVER = (
    "fio --name=reader --filename=/dev/nvme0n1 --direct=1 --ioengine=libaio --iodepth=32 "
    "--rw=randread --bs=64k --offset=1M --size=1M --time_based --runtime=1h --thread"
)
GUESTS = [pytest.param([], id="native"), pytest.param(GUARDED, id="guarded")]


@pytest.fixture(scope="module")
def outside():
    pci.load_drivers()
    with pci.Outside() as machine:
        yield machine


@pytest.fixture(autouse=True)
def every_device_returns(outside):
    before = pci.bindings()
    yield
    assert pci.bindings() == before
    assert not list(host.STATE.glob(".pci/*"))


def lending(*addresses):
    return [f"--pci={address}" for address in addresses]


def relayed(guest, name):
    rows = host.interrupts(guest.sh("cat /proc/interrupts"))
    return [row for row in rows if re.fullmatch(rf"cokern-MSI \S+ {name}", row.description)]


def check_nic(guest, outside):
    guest.sh(f"{pci.RAISE_NIC}; {pci.AWAIT_CARRIER}")
    talk = f"head -c 2M /dev/zero | socat -t 60 - TCP:{outside.address}:{outside.PORT}"
    assert guest.sh(talk) == f"outside {pci.ADDRESS}"
    assert sum(sum(row.counts) for row in relayed(guest, "eth0.*")) > 0


def check_nvme(guest):
    guest.sh(pci.fio("/dev/nvme0n1", "--size=4M", "--offset_increment=4M", "--numjobs=2"))
    return digest_in(guest, "/dev/nvme0n1 count=8")


def check_edu(guest):
    """Its one interrupt is MSI, which the guest has tried to aim at the host."""
    with region("canary", PAGE) as device, guard.mapped(device) as canary:
        canary[:] = guard.CANARY
        address = guard.frame_of(device, 0)
        guest.exec(*misbehave(guest.info()["kernel"], "edu-dma", address=address)).output()
        assert canary[:] == guard.CANARY
    status, own, foreign = re.search(
        r"status (\S+), own \[(.*)\], foreign \[(.*)\]", guest.log()
    ).groups()
    assert (status, own) == ("0", "from the guest") and "CC" not in foreign


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(GUARDED, id="guarded"),
        slow([]),
        slow(["--kernel", "6.1"]),
        slow([*GUARDED, "--kernel", "6.1"]),
    ],
)
def test_stock_drivers_run_a_disk_and_a_nic_and_dma_stays_inside(outside, options):
    strays = guard.stray_interrupts()
    with detached("owner", "--cpus=2", *lending(NVME, "00:0C.0", EDU, NVME), *options) as guest:
        assert (
            guest.sh("ls /sys/bus/pci/devices").split() == guest.info()["pci"] == [EDU, NVME, NIC]
        )
        assert {pci.driver(address) for address in (EDU, NVME, NIC)} == {"vfio-pci"}
        run(*lending(NIC), "true").check_refusal(FAILED, NIC, "lent to guest owner", "stop")
        assert f"{NVME}: storage [owner]" in cokern("topology").output()
        assert "PCI lending: yes" in cokern("check").output()

        written = check_nvme(guest)
        for cpu in (0, 1):
            guest.sh(f"taskset -c {cpu} dd if=/dev/nvme0n1 of=/dev/null count=8 iflag=direct")
        queues = [[count > 0 for count in row.counts] for row in relayed(guest, "nvme0q[12]")]
        assert queues == [[True, False], [False, True]]
        check_nic(guest, outside)
        # An e1000e that changes hands while up can abort QEMU; see docs/lab.md.
        guest.sh("ip link set eth0 down")
        check_edu(guest)
    assert guard.stray_interrupts() == strays
    with pci.disk().open("rb") as disk:
        assert digest(disk.read(8 * MIB)) == written != digest(bytes(8 * MIB))


@pytest.fixture
def virtual_function():
    sh(f"modprobe igbvf; echo 1 >{pci.folder(IGB)}/sriov_numvfs")
    name = pci.interface(IGB)
    sh(f"ip link set {name} up; ip link set {name} vf 0 mac 02:00:00:00:00:07")
    yield (pci.folder(IGB) / "virtfn0").resolve().name
    sh(f"ip link set {name} down; echo 0 >{pci.folder(IGB)}/sriov_numvfs")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], [*GUARDED, "--kernel", "6.1"]])
def test_a_virtual_function(outside, virtual_function, options):
    run(*lending(IGB), "true").check_refusal(FAILED, "has virtual functions", "sriov_numvfs")
    with detached("owner", *lending(virtual_function), *options) as guest:
        assert guest.sh("ls /sys/bus/pci/drivers/igbvf | grep :") == virtual_function
        check_nic(guest, outside)
    assert (pci.driver(virtual_function), pci.driver(IGB)) == ("igbvf", "igb")


@pytest.mark.slow
@pytest.mark.parametrize("options", GUESTS)
def test_a_driver_resets_rescans_and_moves_its_interrupts(outside, options):
    device = f"/sys/bus/pci/devices/{NVME}"
    with detached("owner", "--cpus=2", *lending(NVME, IGB, *TWINS), *options) as guest:
        bars = guest.sh(f"cat {device}/resource")
        assert bars.splitlines()[0].split()[:2] == host.read(f"{device}/resource").split()[:2]
        guest.sh(f"echo 1 >{device}/reset")
        check_nvme(guest)
        guest.sh(f"echo 1 >{device}/remove; echo 1 >/sys/bus/pci/rescan")
        guest.sh("until test -e /dev/nvme0n1; do sleep 0.2; done")
        assert guest.sh(f"cat {device}/resource") == bars
        assert guest.sh("ls /sys/bus/pci/devices").split() == [*TWINS, NVME, IGB]
        check_nvme(guest)

        check_nic(guest, outside)
        for cpu in (0, 1):
            for row in relayed(guest, "eth0-.*"):
                guest.sh(f"echo {cpu} >/proc/irq/{row.number}/smp_affinity_list")
            before = relayed(guest, "eth0-.*")
            guest.sh(f"ping -c 3 -i 0.2 {outside.address}")
            rows = zip(before, relayed(guest, "eth0-.*"), strict=True)
            assert {at for a, b in rows for at in (0, 1) if b.counts[at] > a.counts[at]} == {cpu}


@pytest.mark.slow
def test_a_guarded_guest_cannot_aim_interrupts_or_reach_another_device():
    registers = int(host.read(pci.folder(NIC) / "resource").split()[0], 16)
    strays = guard.stray_interrupts()
    with detached("owner", *GUARDED, *lending(NVME)) as guest:
        guest.exec(*misbehave(guest.info()["kernel"], "aim-interrupts")).output()
        guest.sh("rmmod cokern_test; dd if=/dev/nvme0n1 of=/dev/null count=1 iflag=direct")
        assert guard.stray_interrupts() == strays

        with guest.misbehave("write", address=registers) as command:
            command.finish()
        guard.check_breach(guest, f"wrote to memory at address {registers:#x}")


def physical_memory(extents, block):
    """Reads each 2 MiB in turn into `block`."""
    with open("/proc/kcore", "rb", buffering=0) as core:
        head = core.read(16 * PAGE)
        (table,), (count,) = struct.unpack_from("Q", head, 32), struct.unpack_from("H", head, 56)
        parts = list(struct.iter_unpack("8xQ8xQQ16x", head[table : table + 56 * count]))
        for extent in extents:
            for at in range(extent["start"], extent["start"] + extent["size"], 2 * MIB):
                offset = [o + at - start for o, start, size in parts if 0 <= at - start < size][-1]
                assert os.preadv(core.fileno(), [block], offset) == 2 * MIB
                yield block


ENDINGS = {
    "killed-supervisor": lambda guest: os.kill(guest.info()["supervisor_pid"], signal.SIGKILL),
    "kill": lambda guest: cokern("kill", guest.name).output(),
    "panic": lambda guest: guest.exec("sh", "-c", "echo c >/proc/sysrq-trigger"),
}


@pytest.mark.parametrize("ending", ["killed-supervisor", slow("kill"), slow("panic")])
def test_an_end_in_the_middle_of_dma_leaves_the_ram_blank_and_the_device_back(before, ending):
    # No page of the host's may hold it: the guest makes it, past where a partition table would be,
    # and the search reads into pages that were in use before the guest's came back.
    fill = f'yes "{MARK.decode()}" | tr a-z A-Z | head -c 1M'
    fill += " | dd of=/dev/nvme0n1 seek=2048 conv=fsync"
    block = bytearray(b"-") * (2 * MIB)
    with detached("owner", *lending(NVME), "--", "sh", "-c", f"{fill}; {READ_FOR_EVER}") as guest:
        # 6.1 counts them only on the hidden path to the disk.
        reads = "sort -rn /sys/block/nvme*/stat"
        wait_until(lambda: int(guest.sh(reads).split()[0]) > 500, "the guest's reads")
        extents = guest.info()["extents"]
        ENDINGS[ending](guest)
        assert guest.await_end()["state"] != "running"
        assert pci.driver(NVME) == "nvme"
    wait_until(lambda: not before.missing(), "the guest's RAM")
    secret = MARK.upper() + b"\n"
    # A block that the device still held is wiped at the module's next poll.
    wait_until(
        lambda: all(it.count(secret) < 100 for it in physical_memory(extents, block)),
        "the guest's RAM to be blank",
        deadline=30,
    )
    first_line = sh(f"dd if={pci.disk()} skip=2048 count=1 iflag=direct | head -n 1")
    assert first_line == secret.decode().strip()


def test_what_cannot_be_lent_is_refused():
    for arguments, status, *phrases in [
        (lending("8086:10d3"), USAGE, "lspci", "03:00.0"),
        (lending("7f:00.0"), FAILED, "0000:7f:00.0", "no such device", "lspci"),
        (lending(pci.BRIDGE), FAILED, "bridge", "behind it"),
        (lending("00:00.0"), FAILED, "bridge"),
        (lending(pci.WITHOUT_MSI), FAILED, "neither MSI nor MSI-X", "--disk or --net"),
        (lending(TWINS[0]), FAILED, "group", f"--pci {TWINS[1]}"),
        (lending(pci.OUTER_NIC), FAILED, "another network namespace", "move it back"),
        ([*lending(EDU), "--payload", guard.PAYLOAD], FAILED, "--pci", "Linux guest"),
    ]:
        run(*arguments, "true").check_refusal(status, *phrases)
    plan = run("--dry-run", *lending(*TWINS), "true").output()
    assert all(f"pci:     {address}" in plan for address in TWINS)


def test_what_the_host_is_using_is_refused():
    def check(address, *phrases):
        run(*lending(address), "true").check_refusal(FAILED, "the host is using it", *phrases)

    disk, name = pci.disk(), pci.interface(NIC)
    with Storage() as storage:
        place = storage.ext4(disk)
        check(NVME, f'"{disk}" is mounted on "{place}"', "unmount")
    with Storage() as storage:
        sh(f"mkswap -q {disk}; swapon {disk}")
        storage.undo("swapoff", disk)
        check(NVME, "is swap", "swapoff")
    with disk.open("rb"):
        check(NVME, f"(process {os.getpid()})")
    run(*lending(NVME), "--disk", disk, "true").check_refusal(FAILED, "is open in")
    for use, undo, phrase in [
        (f"ip address add 10.9.8.7/8 dev {name}", f"ip address flush dev {name}", "has an address"),
        (
            f"ip address add fd00::7/64 dev {name}",
            f"ip address flush dev {name}",
            "ip address flush",
        ),
        (
            f"ip link add br7 type bridge; ip link set {name} master br7",
            "ip link delete br7",
            "br7",
        ),
    ]:
        with Storage() as storage:
            sh(use)
            storage.undo("sh", "-c", undo)
            check(NIC, name, phrase)
