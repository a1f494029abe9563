"""Keeps as many workers as are asked for."""

import asyncio
import contextlib
import itertools
import logging
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

import dask
from distributed import Scheduler
from distributed.core import Status
from distributed.deploy import Adaptive, ProcessInterface, SpecCluster

from . import vsock
from .guest import Guest, GuestError
from .joining import Joinable, OthersScheduler
from .routes import Links, Ports

# Clients are in the scheduler's own process, so it needs no port that other users could reach.
LISTENERS = {"protocol": ["inproc", "vsock"], "host": [None, "2"], "port": [None, 0]}
JOIN_POLL_SECONDS = 0.05
# From the boot until the scheduler knows it.
JOIN_SECONDS = 300
# How long `adapt` takes a refusal to mean that the machine is full.
FULL_SECONDS = 60

logger = logging.getLogger(__name__)


class GuestWorker(ProcessInterface):
    """Running from when the scheduler knows it."""

    status: Status

    def __init__(self, _scheduler: str, name: str, cluster: "CokernCluster", **_: Any) -> None:
        super().__init__()
        self.name, self._owner = name, cluster
        self._guest: Guest | None = None

    async def start(self) -> None:
        try:
            self._guest = guest = await self._owner._boot(self.name)
            await self._await_joining(guest)
        except Exception:
            self.status = Status.failed
            self._owner._note_refusal(self.name)
            raise
        await super().start()
        guest.status.add_done_callback(lambda _: self._on_exit(guest))

    async def _await_joining(self, guest: Guest) -> None:
        deadline = time.monotonic() + JOIN_SECONDS
        while self.name not in self._owner.observed:
            if (await asyncio.wait([guest.status], timeout=JOIN_POLL_SECONDS))[0]:
                raise await guest.failure()
            if time.monotonic() > deadline:
                await guest.end()
                raise GuestError(
                    f"the worker {self.name} did not join within {JOIN_SECONDS} s; "
                    f"check that guests can reach the scheduler: {guest.last_words}"
                )

    def _on_exit(self, guest: Guest) -> None:
        if self.status != Status.running or guest.status.cancelled():
            return
        if has_failed := guest.status.result() != 0:
            reason = guest.last_words.rpartition("\n")[2] or f"status {guest.status.result()}"
            logger.warning("the worker %s died, and is replaced: %s", self.name, reason)
        self._owner._forget(self.name, replace=has_failed)

    async def close(self) -> None:
        self.status = Status.closing
        # It is still wanted if Dask closes it for having hung.
        self._owner._forget(self.name, replace=True)
        if self._guest:
            if self._owner.status == Status.running and not self._guest.status.done():
                # Its results move to the others.
                with contextlib.suppress(OSError):
                    await self._owner.scheduler_comm.retire_workers(names=[self.name])
            await self._guest.end()
        await super().close()


class GuestAdaptive(Adaptive):
    """Leaves other machines' workers alone, and asks for no more than this one has room for."""

    async def target(self) -> int:
        return int(await super().target()) - len(self.observed - self.plan)

    async def safe_target(self) -> int:
        return int(min(await super().safe_target(), self.cluster._room()))

    async def workers_to_close(self, target: int) -> list[str]:
        own = [name for name in await super().workers_to_close(0) if name in self.plan]
        return own[: len(self.plan) - target]


class CokernCluster(SpecCluster, Joinable):
    """A Dask cluster whose workers are guests. It needs root, as `cokern run` does.

    n_workers: how many to start with. `scale` and `adapt` change that.
    memory, cores: each worker's `--memory` and `--cpus`.
    scheduler: the address of a scheduler to join. Without it, one runs in this process.
    run_options: more options for `cokern run`, such as ["--kernel", "6.1"].
    worker_options, scheduler_options: for distributed's Worker and Scheduler.

    The rest are SpecCluster's, such as `asynchronous`, `name` and `security`.
    """

    def __init__(
        self,
        n_workers: int = 1,
        memory: str | int = "1G",
        cores: int = 1,
        *,
        scheduler: str | None = None,
        run_options: Sequence[str] = (),
        worker_options: Mapping[str, Any] | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if isinstance(run_options, str):
            raise TypeError('run_options is a list of words, as in ["--kernel", "6.1"]')
        ports = Ports(scheduler) if scheduler else None
        self._route = ports or Links()
        self._joined = ports.scheduler if ports else None
        self._check_count(n_workers)
        self._run_options = [f"--memory={memory}", f"--cpus={cores}", *run_options]
        self._worker_options = dict(worker_options or {})
        self._prefix, self._numbers = f"dask-{secrets.token_hex(3)}", itertools.count()
        self._refused_at = -math.inf

        if scheduler:
            head = {"cls": OthersScheduler, "options": {"address": self._joined}}
        else:
            own = {"dashboard": True, "dashboard_address": "127.0.0.1:8787", **LISTENERS}
            head = {"cls": Scheduler, "options": own | dict(scheduler_options or {})}
        worker = {
            "cls": GuestWorker,
            "options": {"cluster": self, "cores": cores, "memory": memory},
        }
        super().__init__(
            scheduler=head,
            worker=worker,
            workers={self._new_worker_name(): worker for _ in range(n_workers)},
            shutdown_scheduler=not scheduler,
            **{"silence_logs": logging.WARNING} | options,
        )

    def scale(self, n: int = 0, memory: str | None = None, cores: int | None = None) -> Any:
        self._check_count(n)
        return super().scale(n, memory=memory, cores=cores)

    def adapt(self, **options: Any) -> Adaptive:
        return super().adapt(**{"Adaptive": GuestAdaptive} | options)

    def _correct_state(self) -> Any:
        """Cancelled halfway, it would forget the guests that it has started."""
        return asyncio.shield(super()._correct_state())

    def _check_count(self, count: int) -> None:
        if count < 0:
            raise ValueError(f"cannot run {count} workers; ask for 0 or more")
        if count > (most := self._route.most_workers):
            raise ValueError(
                f"cannot run {count} workers: each has a link to all the others, which allows "
                f"{most}; give each more cores, or join a scheduler"
            )

    def _new_worker_name(self, _: int = 0) -> str:
        """It names the guest too, so none is used twice."""
        return f"{self._prefix}-{next(self._numbers)}"

    async def _boot(self, name: str) -> Guest:
        options = {"security": self.security, **self._worker_options, "name": name}
        order = {
            "scheduler": self._joined or self.scheduler.listeners[1].contact_address,
            "secret": vsock.secret,
            "config": dask.config.config,
            "options": options,
        }
        return await self._route.boot(name, self._run_options, order)

    def _note_refusal(self, name: str) -> None:
        self._refused_at = time.monotonic()
        self._forget(name, replace=False)

    def _room(self) -> float:
        is_full = time.monotonic() < self._refused_at + FULL_SECONDS
        return len(self.plan) if is_full else self._route.most_workers

    def _forget(self, name: str, *, replace: bool) -> None:
        if self.worker_spec.pop(name, None) and self.status == Status.running:
            if replace:
                self.worker_spec.update(self.new_worker_spec())
            self.loop.add_callback(self._correct_state)
