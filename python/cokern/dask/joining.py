"""Being one of several clusters that lend workers to a scheduler."""

import asyncio
import contextlib

from distributed.core import Status
from distributed.deploy import Cluster, ProcessInterface
from distributed.objects import SchedulerInfo

POLL_SECONDS = 2


class OthersScheduler(ProcessInterface):
    """Never `running`, or SpecCluster would end no guest while it cannot be reached."""

    def __init__(self, address: str) -> None:
        self.address = address
        super().__init__()
        self.status = Status.undefined


class Joinable(Cluster):
    """Asks another's scheduler for its workers, as only the last to subscribe gets its news."""

    async def _start(self) -> None:
        if not isinstance(self.scheduler, OthersScheduler):
            await super()._start()
            return
        self.scheduler_info = SchedulerInfo(await self.scheduler_comm.identity())
        self.status = Status.running
        # Cluster cancels the task of this name as it closes.
        self._sync_cluster_info_task = asyncio.create_task(self._follow_workers())

    async def _follow_workers(self) -> None:
        while self.status == Status.running:
            await asyncio.sleep(POLL_SECONDS)
            with contextlib.suppress(OSError):
                workers = (await self.scheduler_comm.identity())["workers"]
                self._update_worker_status("add", {"workers": workers})
                for address in self.scheduler_info["workers"].keys() - workers.keys():
                    self._update_worker_status("remove", address)
