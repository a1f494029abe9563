"""NUMA. The lab has two nodes of three CPUs."""

import json
import re

import pytest

from support import host
from support.guests import detached, run
from support.programs import FAILED, cokern

NODES = "/sys/devices/system/node"


def test_node_chooses_the_cpus_and_the_ram():
    plan = run("--dry-run", "--node", "0", "--cpus", "2").output()
    assert re.search(r"cpus: +1-2\nmemory: +256M, all from node 0", plan)
    run("--node", "0", "--cpus", "3").check_refusal(FAILED, "node 0 has 2 to spare")
    run("--node", "2").check_refusal(FAILED, "--node 2", "0-1")
    run("--node", "1", "--memory", "1.2G").check_refusal(FAILED, "from node 1", "can spare")


def test_a_guest_that_spans_nodes_is_told_so():
    with detached("wide", "--cpuset", "2-4", "--memory", "384M") as guest:
        shares = {"0": 128 * host.MIB, "1": 256 * host.MIB}
        assert guest.info()["nodes"] == shares
        told = guest.sh(f"cd {NODES}; cat node*/cpulist node*/distance; cat node*/meminfo")
        assert told.splitlines()[:4] == ["0", "1-2", "10 20", "20 10"]
        sizes = [int(size) << 10 for size in re.findall(r"MemTotal: +(\d+)", told)]
        assert len(sizes) == 2 and 0 < sizes[0] <= shares["0"] < sizes[1] <= shares["1"]

        view = json.loads(cokern("topology", "--json").output())
        places = [(cpu["socket"], cpu["node"], cpu["guest"]) for cpu in view["cpus"][2:4]]
        assert places == [(0, 0, "wide"), (1, 1, "wide")]


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--kernel", "6.1"], ["--guard", "--root", "host"]])
def test_cpus_of_one_node_can_have_the_ram_of_another(options):
    script = f"cd {NODES}; cat has_cpu has_memory"
    told = run("--cpuset", "4-5", "--node", "0", *options, "--", "sh", "-c", script).output()
    assert told.split() == ["0", "1"]


@pytest.mark.slow
def test_by_default_a_guest_keeps_to_one_node():
    with detached("near", "--cpus", "2") as guest:
        assert (guest.info()["cpus"], list(guest.info()["nodes"])) == ([4, 5], ["1"])
        assert guest.sh(f"cat {NODES}/online") == "0"
