"""`make bench ON=host`, to which the lab is a physical machine. No time here is judged."""

import json
from pathlib import Path

import pytest

from support.programs import BUILD, cokern, execute

RUN = Path(__file__).resolve().parents[2] / "bench/run"
MISSED = 1

pytestmark = pytest.mark.slow


def bench(*words):
    return execute(RUN, "--on=host", f"--build={BUILD}", *words, timeout=1800)


def test_chosen_rows_are_measured_and_empty_cells_say_why():
    result = bench("--subject=alone", "--subject=guest", "null-call", "contention", "cyclictest")
    assert result.status in (0, MISSED), result.error
    results = json.loads((BUILD / "bench/host/docs/performance/results.json").read_text())
    assert results["on"] == "host" and "Wall time" in results["method"]
    assert list(results["reports"]["kernel-ops"]["figures"]) == ["null-call / alone"]
    neighbours = results["reports"]["neighbours"]["figures"]
    assert {"load-8192k-thrashed / alone", "wake-up-worst / alone"} <= neighbours.keys()
    for row in neighbours.values():
        assert row["costs"].keys() == {"alone", "guest"}
        assert all(len(cost["samples"]) >= 3 for cost in row["costs"].values())
    assert results["reports"]["contention"]["figures"]["8192"].keys() == {"alone", "guest"}
    page = (BUILD / "bench/host/docs/performance.md").read_text()
    assert "No figure for xen: it would take a reboot." in page
    assert "(performance/neighbours.svg)" in page


def test_nothing_is_left_behind():
    result = bench("--subject=guest", "tcp-from-host", "disk-read-1", "trips-across-kernels")
    assert result.status in (0, MISSED), result.error
    assert not Path("/sys/module/brd").exists() and not list(Path("/dev/shm").iterdir())
    assert json.loads(cokern("shm", "ls", "--json").output()) == []


def test_a_row_that_the_machine_is_too_small_for_says_so():
    assert "No figure: it takes 2 cores and 6 GiB" in bench("start-up-by-size").output()


def test_a_misspelt_row_is_refused():
    result = bench("pnig")
    assert result.status == 2 and "there is no row 'pnig'" in result.error
