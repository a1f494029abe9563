"""What the rows measure, and how they print it."""

import json
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

# After one more, which warms up.
PING_SAMPLES = 4
PINGS = 500


@dataclass
class Samples:
    # Nanoseconds an operation, which in the lab are instructions.
    costs: list[float]
    # How many there were between the markers, for a profile.
    operations: float = 0


def timed(work: Callable[[], object]) -> int:
    start = time.monotonic_ns()
    work()
    return time.monotonic_ns() - start


def print_results(results: Mapping[str, Samples]) -> None:
    print(json.dumps({row: asdict(samples) for row, samples in results.items()}))


def fio_command(disk: str, direction: str, depth: int) -> str:
    """With as little work of fio's own as it allows."""
    return (
        f"fio --thread --eta=never --disk_util=0 --filename={disk} --direct=1 --bs=4k "
        f"--rw=rand{direction} --ioengine=io_uring --fixedbufs --registerfiles --iodepth={depth} "
        f"--iodepth_batch_submit={depth} --iodepth_batch_complete_max={depth} --gtod_reduce=1 "
        "--clocksource=clock_gettime --norandommap --scramble_buffers=0"
    )


def ping_command(address: str) -> str:
    return f"ping -n -i 0 -c {(1 + PING_SAMPLES) * PINGS} {address}"


def ping_samples(output: str) -> Samples:
    """ping's own average is cut to a whole microsecond, so this adds up its lines."""
    count = (1 + PING_SAMPLES) * PINGS
    times = [float(time) * 1e6 for time in re.findall(r" time=([\d.]+) ms", output)]
    if len(times) != count:
        raise SystemExit(f"only {len(times)} of {count} pings came back")
    starts = range(PINGS, count, PINGS)
    return Samples([statistics.mean(times[start : start + PINGS]) for start in starts], count)
