"""What a newcomer types first."""

import re
from pathlib import Path

import pytest

from support.programs import cokern, release

DEMO = Path(__file__).resolve().parents[2] / "examples/demo.sh"


def in_the_default_lab(*command):
    return cokern("lab", "--timeout", "600", "--", *command, timeout=660).output()


def test_the_one_liner():
    line = "cokern run --kernel 6.1 --cpus 2 --memory 1G -- uname -r"
    assert in_the_default_lab(*line.split()) == release("6.1")


@pytest.mark.slow
def test_the_demo_shows_three_kernels_at_once_on_their_own_cpus():
    output = in_the_default_lab(DEMO)
    reports = re.findall(r"^(\w+) +Linux (\S+) +APIC ids ([\d,]+) +round (\d+)", output, re.M)
    kernels = {name: kernel for name, kernel, _, _ in reports}
    assert kernels == {"host": release("6.12"), "old": release("6.1"), "new": release("6.12")}
    cpus = {name: ids.split(",") for name, _, ids, _ in reports}
    assert sorted(cpu for ids in cpus.values() for cpu in ids) == list("012345")
    rounds = [int(number) for *_, number in reports]
    assert rounds == sorted(rounds) and len(rounds) == 3 * rounds[-1]
    assert "CPUs 0-5" in output.splitlines()[-1]


@pytest.mark.slow
def test_the_report_tries_five_guests():
    report = in_the_default_lab(DEMO.with_name("report.sh"))
    assert report.count("[status 0 after") == 5 and report.endswith("\n0 failed")
    assert "Guests: yes" in report and "core 5: CPU 5 [host]" in report
