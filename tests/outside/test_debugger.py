"""drgn reads the cores that `cokern dump` writes in a lab."""

import os
import sys

import pytest

from support.programs import BUILD, cokern, execute

pytestmark = pytest.mark.slow

DUMP = """
cokern run -d --name g --cpus 2 --memory 256M --keep-crashed "$@" -- sleep 9999
cokern exec g -- sh -c 'echo a line to find >/dev/kmsg'
cokern dump g running
cokern exec g -- sh -c 'echo c >/proc/sysrq-trigger' || true
cokern dump g crashed
cokern rm g
"""
SURVEY = """
from drgn.helpers.linux import for_each_task, get_dmesg
for task in for_each_task(prog):
    print("task", task.comm.string_().decode())
    if task.comm.string_() == b"sleep":
        print(prog.stack_trace(task))
print(get_dmesg(prog).decode())
"""


@pytest.mark.parametrize(("lab", "guest"), [([], []), (["--la57"], ["--guard", "--root", "host"])])
def test_drgn_lists_the_tasks_and_reads_the_log(lab, guest, tmp_path):
    command = ["--timeout", "600", "--memory", "2G", "--cpus", "3", *lab, "--"]
    cokern("lab", *command, "sh", "-ec", DUMP, "sh", *guest, cwd=tmp_path, timeout=660).output()
    for core, has_crashed in [("running", False), ("crashed", True)]:
        drgn = [sys.executable, "-m", "drgn", "--no-default-symbols", "-s", BUILD / "test/vmlinux"]
        environment = os.environ | {"PYTHONPATH": str(BUILD / "test/drgn")}
        found = execute(*drgn, "-c", tmp_path / core, "-e", SURVEY, env=environment).output()
        assert {"task kthreadd", "task ksoftirqd/1", "task sleep"} <= set(found.splitlines())
        assert "do_nanosleep" in found and "a line to find" in found
        assert ("Kernel panic - not syncing" in found) == has_crashed
        (tmp_path / core).unlink()
