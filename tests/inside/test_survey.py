"""stats, topology and check, beside the shared guest."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from support import host
from support.programs import NOBODY, Background, cokern, wait_until
from support.terminal import Terminal


def stats(guest):
    return json.loads(cokern("stats", "--json", guest.name).output())


def test_stats_follow_what_the_guest_does(guest):
    earlier = stats(guest)
    work = "head -c 32M /dev/zero >/tmp/ballast; echo working; while :; do :; done"
    with guest.begin("sh", "-c", work) as session:
        session.expect(b"working")
        wait_until(lambda: stats(guest)["cpu_percent"] > 50, "a busy CPU")
        later = stats(guest)
    guest.sh("rm /tmp/ballast")
    assert (later["cpus"], later["memory"]) == (2, 256 * host.MIB)
    assert 24 * host.MIB < later["memory_used"] - earlier["memory_used"] < 64 * host.MIB
    for counter in ("cpu_seconds", "doorbells_sent", "doorbells_received"):
        assert later[counter] > earlier[counter] > 0
    assert later["disk_read"] == later["network_sent"] == 0


def test_stats_are_live_on_a_terminal_or_on_request(guest):
    heading, row = cokern("stats").output().splitlines()
    assert heading.split()[:3] == ["NAME", "CPU", "MEMORY"]
    assert re.fullmatch(rf"{guest.name} +[\d.]+% +[\d.]+M / 256M .* native", row)

    with Terminal() as terminal, Background("stats", "-i", "0.1", **terminal.as_controlling()):
        for _ in range(3):
            terminal.expect(b"\x1b[H")
    with Background("stats", "--json", "--stream", "-i", "0.1") as stream:
        reports = [json.loads(stream.stdout.readline()) for _ in range(3)]
        stream.send_signal(signal.SIGTERM)
    assert [report["name"] for (report,) in reports] == [guest.name] * 3


def test_topology_tells_who_has_what(guest):
    lent = guest.info()["cpus"]
    view = json.loads(cokern("topology", "--json").output())
    owners = [(cpu["state"], cpu["guest"], cpu["core"]) for cpu in view["cpus"]]
    expected = [("lent", guest.name) if cpu in lent else ("host", None) for cpu in range(6)]
    assert owners == [(*owner, core) for core, owner in enumerate(expected)]
    assert [node["guests"] for node in view["nodes"]] == [{guest.name: 256 * host.MIB}]
    assert "virtio-pci" in {device["driver"] for device in view["devices"]}

    drawing = cokern("topology").output()
    assert f"─ core 5: CPU 5 [{guest.name}]" in drawing and f"256M [{guest.name}]" in drawing
    assert "CPU 5 [lent]" in cokern("topology", **NOBODY).output()


@pytest.mark.parametrize("user", [{}, NOBODY], ids=["root", "nobody"])
def test_check_changes_nothing_and_gives_each_cure(user):
    def files():
        folders = [host.STATE, Path("/var/cache/cokern/v1"), Path("/sys/module")]
        return [sorted(os.listdir(folder)) for folder in folders if folder.exists()]

    earlier = files()
    report = json.loads(cokern("check", "--json", **user).output())
    assert (report["guests"], report["guard"], report["pci"]) == (True, True, False)
    (iommu,) = (check for check in report["checks"] if check["status"] == "missing")
    assert "intel_iommu=on" in iommu["cure"]
    text = cokern("check", **user).output()
    assert "Guests: yes" in text and "PCI lending: no" in text and "as trusted as" in text
    assert files() == earlier
