"""One `cokern run` whose command is a worker."""

import asyncio
import codecs
import contextlib
import json
import logging
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from typing import Any

import cloudpickle

KEPT_ERROR_BYTES = 2048
EXIT_SECONDS = 60
# The empty line says that the guest is up, long before Python could.
WORKER = ["sh", "-c", 'echo; exec "$@"', "sh", sys.executable, "-um", "cokern.dask.worker"]

logger = logging.getLogger(__name__)


class GuestError(RuntimeError):
    """A worker's guest could not start."""


async def cokern(*arguments: str) -> Process:
    try:
        # In a session of its own, a Ctrl-C that is meant for the caller does not reach it.
        return await asyncio.create_subprocess_exec(
            "cokern", *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except OSError as error:
        raise GuestError(f"cannot run cokern: {error.strerror}; install it, or mend PATH") from None


async def running_guests() -> set[str]:
    process = await cokern("ls", "--json")
    listing, complaint = await process.communicate()
    if process.returncode:
        raise GuestError(complaint.decode(errors="replace").strip())
    return {guest["name"] for guest in json.loads(listing)}


class Guest:
    def __init__(self, name: str, process: Process) -> None:
        self.name, self._process = name, process
        self._errors = b""
        self._spoke: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.status = asyncio.create_task(self._follow())

    @classmethod
    async def boot(cls, name: str, options: Sequence[str], order: dict[str, Any]) -> "Guest":
        """It sees this machine's files, and so runs this very Python."""
        pickled = cloudpickle.dumps(order)
        path = os.pathsep.join(sys.path)
        own = [f"--name={name}", "-i", "--root=host", "-w", os.getcwd(), "-e", f"PYTHONPATH={path}"]
        process = await cokern("run", *own, *options, "--", *WORKER)
        assert process.stdin
        process.stdin.write(pickled)
        guest = cls(name, process)
        if not await guest._spoke:
            raise await guest.failure()
        return guest

    async def failure(self) -> GuestError:
        await self.status
        return GuestError(f"the worker {self.name} did not start: {self.last_words}")

    @property
    def last_words(self) -> str:
        """Without control characters, as they are the guest's."""
        text = self._errors.decode(errors="replace").strip()
        return "".join(it if it.isprintable() or it == "\n" else "?" for it in text)

    async def end(self) -> None:
        """Returns once its CPUs and RAM are back."""
        assert self._process.stdin
        self._process.stdin.close()
        await asyncio.wait([self.status], timeout=EXIT_SECONDS)
        if not self.status.done():
            await (await cokern("kill", self.name)).communicate()
        await self.status

    async def _follow(self) -> int:
        await asyncio.gather(self._relay_output(), self._keep_errors())
        assert self._process.stdin
        self._process.stdin.close()
        # One that was refused has not read its order.
        with contextlib.suppress(OSError):
            await self._process.stdin.wait_closed()
        return await self._process.wait()

    async def _relay_output(self) -> None:
        assert self._process.stdout
        self._spoke.set_result(bool(await self._process.stdout.read(1)))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := await self._process.stdout.read(1 << 16):
            # The worker must not stall because nobody takes what it prints.
            with contextlib.suppress(OSError, ValueError):
                print(decoder.decode(chunk), end="", flush=True)

    async def _keep_errors(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(1 << 16):
            logger.debug("%s: %r", self.name, chunk)
            self._errors = (self._errors + chunk)[-KEPT_ERROR_BYTES:]
