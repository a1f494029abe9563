"""What a guest runs: one worker, for as long as the host keeps its stdin open."""

import asyncio
import fcntl
import logging
import os
import pickle
import socket
import struct
import sys
import threading
from typing import Any

import dask
import psutil
from distributed import Worker

from . import vsock

# Its files are in its RAM too, so moving data there would free nothing.
NO_SPILLING = {"distributed.worker.memory.target": False, "distributed.worker.memory.spill": False}
CLOSE_SECONDS = 5
# How the reasons begin for which a worker is told to close.
HOST_ENDS = "guest-ends"
ORDERS = (HOST_ENDS, "scheduler-")


class ObedientWorker(Worker):
    """Knows whether it was told to close, or has failed."""

    was_told = False

    async def close(self, *arguments: Any, reason: str = "", **options: Any) -> Any:
        self.was_told = self.was_told or reason.startswith(ORDERS)
        return await super().close(*arguments, reason=reason, **options)


def own_cid() -> int:
    with open("/dev/vsock", "rb") as device:
        answer = fcntl.ioctl(device, socket.IOCTL_VM_SOCKETS_GET_LOCAL_CID, bytes(4))
    return int(struct.unpack("I", answer)[0])


async def serve(scheduler: str, options: dict[str, Any]) -> bool:
    defaults = {
        "nthreads": os.cpu_count(),
        "memory_limit": psutil.virtual_memory().available + psutil.Process().memory_info().rss,
        "dashboard_address": "127.0.0.1:0",
    }
    if scheduler.startswith(vsock.PREFIX):
        defaults["host"] = str(own_cid())
    worker = ObedientWorker(scheduler, **defaults | options)
    loop = asyncio.get_running_loop()

    def end_with_the_host() -> None:
        sys.stdin.buffer.read()
        closing = worker.close(timeout=CLOSE_SECONDS, executor_wait=False, reason=HOST_ENDS)
        asyncio.run_coroutine_threadsafe(closing, loop)

    await worker
    threading.Thread(target=end_with_the_host, daemon=True).start()
    await worker.finished()
    return worker.was_told


def main() -> None:
    order = pickle.load(sys.stdin.buffer)
    vsock.secret = order["secret"]
    dask.config.update(dask.config.config, order["config"])
    if "local_directory" not in order["options"]:
        dask.config.set(NO_SPILLING)
    was_told = asyncio.run(serve(order["scheduler"], order["options"]))
    logging.shutdown()
    # Python would wait for any task that still runs.
    os._exit(0 if was_told else 1)


if __name__ == "__main__":
    main()
