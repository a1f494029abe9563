"""--disk @GUEST:PATH and --net via=GUEST: one guest's devices serve others over links."""

import contextlib
import re
from pathlib import Path

import pytest

from support import host, pci
from support.disks import digest_in
from support.guard import GUARDED
from support.guests import detached, named, run
from support.images import DEBIAN
from support.network import resolving_by, sh
from support.pci import IGB, NVME
from support.programs import FAILED, USAGE, cokern, execute, wait_until

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/front-end.sh"
DISK, IMAGE = (f"/dev/disk/cokern/server-{number}" for number in (0, 1))
SERVED = ["--disk=@server:/dev/nvme0n1", "--disk=@server:/run/an image,ro"]
READ = f"dd if={DISK} of=/dev/null bs=64k iflag=direct"


@pytest.fixture(scope="module")
def outside():
    pci.load_drivers()
    with pci.Outside() as machine, resolving_by(machine.address):
        yield machine


@contextlib.contextmanager
def serving(*options):
    """Not the e1000e, which can abort QEMU if it changes hands while up."""
    with detached("server", f"--pci={NVME}", f"--pci={IGB}", *options) as server:
        server.sh(f"{pci.RAISE_NIC}; {pci.AWAIT_CARRIER}")
        server.sh("seq 100000 | head -c 256K >'/run/an image'")
        yield server


def ask_outside(guest, outside, protocol="TCP", size="1M"):
    place = f"{protocol}:{outside.address}:{outside.PORT}"
    return guest.sh(f"head -c {size} /dev/zero | socat -T 5 -t 5 - {place}")


def host_doorbells():
    return sum(sum(row.counts) for row in host.doorbells())


def check_refusals():
    for option, status, *phrases in [
        ("--disk=@server", USAGE, "@GUEST:PATH"),
        ("--disk=@server:/a.qcow2", USAGE, "qemu-img convert"),
        ("--disk=@absent:/a", FAILED, "no guest has that name"),
        ("--disk=@server:/no/such", FAILED, "@server:/no/such", "does not exist there"),
        ("--disk=@server:/run", FAILED, "neither a regular file nor a block device"),
        ("--disk=@server:/dev/nvme0n1,ro", FAILED, "in use", "end that use"),
        ("--disk=@server:/run/an image", FAILED, "in use", "both read-only"),
        ("--net=via=absent", FAILED, "no guest has that name"),
        ("--net=via=client", FAILED, "owns no NIC", "--pci"),
    ]:
        run(option, "true").check_refusal(status, *phrases)
    run("--root=disk", SERVED[0], "true").check_refusal(FAILED, "as the root", "host's first")
    run("--net=via=server", "-p", "80:80", "true").check_refusal(FAILED, "--net nat")


def check_disks(server, client):
    client.sh(pci.fio(DISK, "--size=4M", "--end_fsync=1"))
    assert digest_in(client, f"{DISK} count=4") == digest_in(server, "/dev/nvme0n1 count=4")
    assert digest_in(client, IMAGE) == server.sh("md5sum '/run/an image'").split()[0]
    assert client.exec("dd", "if=/dev/zero", f"of={IMAGE}", "count=1", "conv=fsync").status == 1

    # 512 requests. What is left is the command's own.
    read = f"dd if={IMAGE} of=/dev/null iflag=direct"
    client.sh(read)
    before = host_doorbells()
    client.sh(read)
    assert host_doorbells() - before < 128


def check_network(server, client, outside):
    assert ask_outside(client, outside) == f"outside {pci.ADDRESS}"
    assert ask_outside(client, outside, "UDP", "4000") == f"outside {pci.ADDRESS}"
    assert client.sh("grep nameserver /etc/resolv.conf") == f"nameserver {outside.address}"

    # Whoever knows the way still cannot call the client.
    address, echoes = client.info()["link_address"], "grep Icmp: /proc/net/snmp"
    before = client.sh(echoes)
    outside.sh(f"ip route replace {address} via {pci.ADDRESS}; ! ping -c 2 -W 1 {address}")
    assert client.sh(echoes) == before


@pytest.mark.parametrize(
    ("server_options", "client_options"),
    [
        pytest.param([], [], id="native"),
        pytest.param(GUARDED, [*GUARDED, "--kernel=6.1"], id="guarded", marks=pytest.mark.slow),
    ],
)
def test_a_client_uses_the_devices_until_their_server_dies(outside, server_options, client_options):
    with named("client") as client:
        with serving(*server_options) as server:
            run("-d", "--name=client", "--net=via=server", *SERVED, *client_options).output()
            info = client.info()
            assert (info["links"], info["via"], len(info["disks"])) == (["server"], "server", 2)
            check_disks(server, client)
            check_network(server, client, outside)
            check_refusals()

            with client.begin(
                "sh", "-c", f"{READ} count=1; echo; while {READ}; do :; done"
            ) as reader:
                reader.expect(b"\n")
                cokern("kill", "server").output()
                assert "Input/output error" in reader.finish().error
        for command in (READ, f"dd if=/dev/zero of={DISK} count=1 oflag=direct"):
            assert "Input/output error" in client.exec("sh", "-c", command).error
        assert "unreachable" in client.exec("ping", "-c", "1", outside.address).error
        cokern("stop", "client").output()
        assert client.info()["reason"] == "stopped"


@pytest.mark.slow
def test_requests_that_a_hung_server_holds_fail_when_it_is_killed(outside):
    with serving() as server, detached("client", *SERVED) as client, server.misbehave("spin"):
        server.await_log("every CPU spins")
        with client.begin("sh", "-c", READ) as reader:
            wait_until(
                lambda: client.sh("cat /sys/block/nbd0/inflight").split()[0] == "1", "a read"
            )
            cokern("kill", "server").output()
            assert "Input/output error" in reader.finish().error


@pytest.mark.slow
def test_the_route_returns_with_its_server_and_leads_to_no_other_peer(outside):
    forwarding = "cat /proc/sys/net/ipv4/ip_forward"
    with named("client") as client:
        with serving():
            run("-d", "--name=client", "--net=via=server").output()
        with serving() as server:
            assert ask_outside(client, outside) == f"outside {pci.ADDRESS}"
            with detached("other", "--net=via=server") as other:
                assert ask_outside(other, outside) == f"outside {pci.ADDRESS}"
                assert client.exec("ping", "-c2", "-W1", other.info()["link_address"]).status == 1
            assert ask_outside(client, outside) == f"outside {pci.ADDRESS}"
            assert re.search(r"masquerade", server.sh("nft list ruleset"))
            cokern("kill", "client").output()
            wait_until(lambda: server.sh(f"{forwarding}; nft list ruleset") == "0", "no routing")


@pytest.mark.slow
def test_systemd_mounts_a_served_disk_and_leaves_it_clean(outside, tmp_path):
    root = tmp_path / "root.qcow2"
    execute("qemu-img", "create", "-q", "-f", "qcow2", "-b", DEBIAN, "-F", "raw", root).output()
    system = ["--root=disk", f"--disk={root}", "--memory=512M", "--boot-timeout=300"]
    run(*system, "sh", "-c", f"echo {DISK} /srv ext4 defaults >>/etc/fstab").output()
    with serving() as server:
        server.sh("mkfs.ext4 -q -F /dev/nvme0n1")
        with detached("client", *system, SERVED[0], "--init=/sbin/init") as client:
            state = client.exec("systemctl", "is-system-running", "--wait", timeout=400)
            assert state.output() == "running"
            client.sh("echo lasting >/srv/note")
            cokern("stop", "client", timeout=400).output()
        assert "needs_recovery" not in server.sh("dumpe2fs -h /dev/nvme0n1")
    assert sh(f"debugfs -R 'cat note' {pci.disk()}") == "lasting"


@pytest.mark.slow
def test_the_example_passes_work_from_the_wire_to_a_guest_with_no_network(outside):
    ask = f"echo 2026 | socat -t 60 - TCP:{pci.ADDRESS}:7000,retry=60"
    command = ["ip", "netns", "exec", outside.name, "sh", "-c", ask]
    output = execute(EXAMPLE, IGB, f"{pci.ADDRESS}/24", *command, timeout=300).output()
    assert output.splitlines()[-1] == "2026: 2 1013"
    assert re.search(r"^guard: +yes", output, re.M) and "eth0" not in output.split("worker --")[-1]
