"""Round trips through libcokern and regions: on this machine's cores, and across kernels."""

import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .comparison import Cost
from .report import Choice, Plot, Report, verdict
from .site import INSIDE, BenchError, Site, cores

SIZES = [4**power for power in range(11)]
CORE_ROUNDS = 31
CORE_TIMEOUT_SECONDS = 120
LAB_ROUNDS = 3
REGION_SIZE = 32 << 20


class Case(NamedTuple):
    kind: str
    size: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.size}"

    def argument(self, trips: int) -> str:
        """Fewer trips where each takes longer."""
        copied = 0 if self.kind in ("zero-copy", "iceoryx2") else self.size
        sleeps = self.kind in ("doorbell", "tcp", "unix")
        return f"{self}:{max(8, trips // (1 + 20 * sleeps + copied // 512))}"


Costs = dict[Case, list[float]]

LINE, CHANNEL, SEMAPHORE = Case("line", 0), Case("channel", 8), Case("semaphore", 0)
ICEORYX, ZERO_COPY = Case("iceoryx2", 8), Case("zero-copy", 8)
# Those of the inter-OS shared memory paper, but for TCP.
PAPER = [LINE, Case("semaphore", 4), Case("semaphore", 1024)]
ON_CORES = [CHANNEL, SEMAPHORE, *PAPER, ZERO_COPY, ICEORYX, Case("unix", 8)]
ACROSS = [*PAPER, Case("tcp", 4), Case("doorbell", 4)]
# A case, what it is compared with, and the highest ratio that meets the target.
TARGETS = [(CHANNEL, LINE, 1.2), (CHANNEL, ICEORYX, 1.0), (SEMAPHORE, LINE, 2.2)]


def of_every_size(kinds: Sequence[str]) -> list[Case]:
    return [Case(kind, size) for kind in kinds for size in SIZES]


def add(costs: Costs, case: str, cost: str) -> None:
    kind, size, _ = case.split(":")
    costs[Case(kind, int(size))].append(float(cost))


def spread(values: Sequence[float]) -> str:
    return f"{Cost.by_quartiles(values).spread:.1%}"


def figures(costs: Costs) -> dict[str, object]:
    return {str(case): values for case, values in costs.items()}


def by_size(name: str, title: str, costs: Costs, kinds: Sequence[str], unit: str) -> Report:
    curves = {
        kind: [statistics.median(costs[Case(kind, size)]) for size in SIZES] for kind in kinds
    }
    table = [["bytes", *kinds]]
    for size, *line in zip(SIZES, *curves.values(), strict=True):
        table.append([f"{size:,}", *(f"{cost:,.0f}" for cost in line)])
    chosen = figures({case: costs[case] for case in of_every_size(kinds)})
    plot = Plot(unit, [str(size) for size in SIZES], dict(curves), against_size=True)
    return Report(f"{name}-by-size", f"{title}, in {unit}", table, chosen, plot=plot)


def cpu_model() -> str:
    return Path("/proc/cpuinfo").read_text().partition("model name\t: ")[2].splitlines()[0]


def round_on_cores(program: Path, cases: Sequence[Case]) -> list[str]:
    """Each round has new pages, since a line's cost depends on its address."""
    arguments = [case.argument(5000) for case in cases]
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="cokern-trips-") as region:
        region.truncate(REGION_SIZE)
        place = [region.name, Path(region.name).name]
        ends = [
            subprocess.Popen(
                ["taskset", "--cpu-list", str(cpu), program, side, *place, *arguments],
                stdout=subprocess.PIPE,
                text=True,
            )
            for cpu, side in zip(cores()[:2], ("ask", "answer"), strict=True)
        ]
        try:
            outputs = [end.communicate(timeout=CORE_TIMEOUT_SECONDS)[0] for end in ends]
        except subprocess.TimeoutExpired as error:
            raise BenchError(f"{program} does not finish; leave two cores idle") from error
        finally:
            for end in ends:
                end.kill()
    if any(end.returncode for end in ends):
        raise BenchError(f"{program} failed")
    return outputs[0].splitlines()


def on_cores(site: Site, _: Choice) -> Iterator[Report]:
    if len(cores()) < 2:
        raise BenchError("the row trips-on-cores needs two cores; name the other rows")
    kinds = ("channel", "zero-copy", "iceoryx2", "unix")
    costs: Costs = defaultdict(list)
    for _round in range(CORE_ROUNDS):
        for line in round_on_cores(site.program("round-trips"), ON_CORES + of_every_size(kinds)):
            add(costs, *line.split())

    title = f"Nanoseconds for a round trip, on two CPUs of: {cpu_model()}"
    report = Report("trips-on-cores", title, [["way", "a trip", "spread"]], {})
    for case in ON_CORES:
        report.table.append(
            [str(case), f"{statistics.median(costs[case]):,.0f}", spread(costs[case])]
        )
        report.figures[str(case)] = costs[case]
    yield report

    report = Report("trip-ratios", "Each over its peer of the same round", [], {})
    report.table.append(["ways", "ratio", "spread", "target", ""])
    for case, peer, most in TARGETS:
        ratios = [cost / other for cost, other in zip(costs[case], costs[peer], strict=True)]
        name, ratio = f"{case} / {peer}", statistics.median(ratios)
        met = ratio <= most
        report.table.append([name, f"{ratio:.2f}", spread(ratios), f"at most {most}", verdict(met)])
        report.figures[name] = {"ratio": ratio, "target": f"at most {most}", "met": met}
        if not met:
            report.misses.append(f"{name} is {ratio:.2f}")
    yield report

    title = "A round trip between two processes"
    yield by_size("trips-on-cores", title, costs, kinds, "nanoseconds")


def across_kernels(site: Site, _: Choice) -> Iterator[Report]:
    kinds = ("channel", "zero-copy", "tcp")
    programs = dict.fromkeys([*ACROSS, CHANNEL, *of_every_size(kinds)])
    lists = [
        " ".join([case.argument(2000) for case in cases] * LAB_ROUNDS)
        for cases in (programs, ACROSS)
    ]
    columns: dict[str, Costs] = defaultdict(lambda: defaultdict(list))
    for line in site.run([INSIDE / "trips.sh", site.prefix, *lists], cpus=3).splitlines():
        asker, caller, *sample = line.split()
        add(columns[f"{asker} {caller}"], *sample)

    heading = ["way", *(cell for name in columns for cell in (name, "spread"))]
    title = f"A round trip to a guest, in {site.unit}, by who asks"
    report = Report("trips-across-kernels", title, [heading], {})
    report.notes.append("Modules have no channels, and are measured only on the lab's kernels.")
    for case in [*ACROSS, CHANNEL]:
        cells = [str(case)]
        for costs in columns.values():
            values = costs.get(case)
            cells += [f"{statistics.median(values):,.0f}", spread(values)] if values else ["", ""]
        report.table.append(cells)
    report.figures = {name: figures(costs) for name, costs in columns.items()}
    yield report

    title = "A round trip between two guests"
    yield by_size("trips-across-kernels", title, columns["guest program"], kinds, site.unit)
