#!/usr/bin/env python3
"""Counts words on several kernels, and checks the answer against one process. Run it as root."""

import argparse
import re
import socket
from collections import Counter
from pathlib import Path

from cokern.dask import CokernCluster
from distributed import Client

LICENCES = Path("/usr/share/common-licenses")
LINES_A_PART = 200

# The words, and how many parts each kernel counted.
Counts = tuple[Counter[str], Counter[str]]


def words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


def count(text: str) -> Counts:
    return words(text), Counter([socket.gethostname()])


def add(*counts: Counts) -> Counts:
    return sum((it[0] for it in counts), Counter()), sum((it[1] for it in counts), Counter())


def map_reduce(client: Client, text: str) -> Counts:
    lines = text.splitlines()
    parts = ["\n".join(lines[at : at + LINES_A_PART]) for at in range(0, len(lines), LINES_A_PART)]
    level = client.map(count, client.scatter(parts or [""]))
    while len(level) > 1:
        level = [client.submit(add, *level[at : at + 2]) for at in range(0, len(level), 2)]
    counts: Counts = level[0].result()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=f"(default: those in {LICENCES})")
    parser.add_argument("--workers", type=int, default=2, help="guests to start (default: 2)")
    parser.add_argument("--memory", default="512M", help="of each (default: 512M)")
    parser.add_argument("--scheduler", help="join this one")
    parser.add_argument("--others", type=int, default=0, help="wait for this many from elsewhere")
    options = parser.parse_args()
    files = options.files or sorted(LICENCES.iterdir())
    try:
        text = "\n".join(file.read_text(errors="replace") for file in files)
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")

    with (
        CokernCluster(options.workers, options.memory, scheduler=options.scheduler) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(options.workers + options.others)
        workers = client.scheduler_info(n_workers=-1)["workers"]
        found, kernels = map_reduce(client, text)

    for address, worker in workers.items():
        print(f"{worker['name']} at {address} counted {kernels[worker['name']]} parts")
    print(*(f"{number:7} {word}" for word, number in found.most_common(5)), sep="\n")
    if found != words(text):
        raise SystemExit("one process counts otherwise")
    print(f"{found.total()} words, {len(found)} different: the same as in one process")


if __name__ == "__main__":
    main()
