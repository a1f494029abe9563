"""Chooses rows and kernels, prints each report, and writes them all as JSON."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from . import idle, kernel_ops, start_up
from .lab import BenchError, Lab, output_of
from .report import Report, format_table

FORMAT_VERSION = 1
KERNELS = ("6.12", "6.1")
SINGLE_ROWS = {"idle": idle.measure, "start-up": start_up.measure}
METHOD = (
    "Instructions of an emulated machine (cokern lab --icount), summed over its CPUs. They are "
    "blind to caches, TLBs and what an instruction costs on hardware. A cost is a median, and its "
    "spread is the distance between the quartiles."
)


def parser() -> argparse.ArgumentParser:
    build = Path(__file__).resolve().parents[2] / "build"
    result = argparse.ArgumentParser(
        description=METHOD, epilog="The status is 1 if a target is missed, and 125 on a failure."
    )
    result.add_argument("rows", nargs="*", metavar="ROW", help="what to measure (default: all)")
    result.add_argument("--list", action="store_true", help="name the rows")
    result.add_argument(
        "--kernel", action="append", choices=KERNELS, help="repeatable (default: both)"
    )
    result.add_argument("--build", type=Path, default=build, help="the build tree to measure")
    return result


def measure(prefix: Path, kernel: str, rows: Sequence[str]) -> Iterator[tuple[str, Report]]:
    def lab(suite: str) -> Lab:
        print(f"bench: {suite} on {kernel}...", file=sys.stderr)
        return Lab(prefix, kernel, prefix / "bench" / kernel / suite)

    if operations := [row for row in kernel_ops.rows(prefix) if row in rows]:
        yield "kernel-ops", kernel_ops.measure(lab("kernel-ops"), operations)
    for name, suite in SINGLE_ROWS.items():
        if name in rows:
            yield name, suite(lab(name))


def run(prefix: Path, kernels: Sequence[str], rows: Sequence[str]) -> int:
    reports: dict[str, dict[str, object]] = {}
    misses: list[str] = []
    results = {
        "version": FORMAT_VERSION,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "cokern": output_of([prefix / "bin/cokern", "--version"]).strip(),
        "qemu": output_of(["qemu-system-x86_64", "--version"]).splitlines()[0],
        "method": METHOD,
        "kernels": reports,
        "misses": misses,
    }
    path = prefix / "bench/results.json"
    print(METHOD, flush=True)
    for kernel in kernels:
        release = release_of(prefix, kernel)
        reports[kernel] = {"release": release}
        for name, report in measure(prefix, kernel, rows):
            print(f"\n{release}: {report.title}\n{format_table(report.table)}", flush=True)
            reports[kernel][name] = report.figures
            misses += [f"{kernel}: {miss}" for miss in report.misses]
            # After each report, so that a later failure does not lose it.
            path.write_text(json.dumps(results, indent=2) + "\n")
    print("", *(f"MISS on {miss}" for miss in misses), f"The figures are in {path}.", sep="\n")
    return 1 if misses else 0


def release_of(prefix: Path, kernel: str) -> str:
    for image in prefix.glob(f"lib/cokern/lab/boot/vmlinuz-{kernel}.*"):
        return image.name.removeprefix("vmlinuz-")
    raise BenchError(f"{prefix} has no {kernel} kernel for the lab; use `make bench`")


def main() -> int:
    command_line = parser()
    options = command_line.parse_args()
    prefix = options.build.resolve()
    try:
        known = [*kernel_ops.rows(prefix), *SINGLE_ROWS]
        if options.list:
            print(*known, sep="\n")
            return 0
        for row in options.rows:
            if row not in known:
                command_line.error(f"there is no row {row!r}; choose from {', '.join(known)}")
        return run(prefix, list(dict.fromkeys(options.kernel or KERNELS)), options.rows or known)
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 125
    except KeyboardInterrupt:
        return 130
