"""One Dask job on the guests of two labs."""

import os
import re
import sys
from pathlib import Path

from support.programs import BUILD, execute

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/dask/two-machines.sh"


def test_both_machines_count_words():
    env = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(BUILD / "test/dask")}
    output = execute(EXAMPLE, env=env, timeout=1000).output()
    counters = re.findall(r" at tcp://(\S+):\d+ counted [1-9]", output)
    assert sorted(counters) == ["192.0.2.1", "192.0.2.2"]
    assert output.endswith("the same as in one process")
