"""The example of Open MPI."""

from pathlib import Path

from support.programs import execute

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/mpi/run.sh"


def test_three_kernels_add_up_pi_over_links():
    assert sorted(execute(EXAMPLE, timeout=600).output().splitlines()) == [
        f"rank {rank} of 3 on {name} adds 1.047 to make 3.141592654"
        for rank, name in enumerate(["one", "two", "three"])
    ]
