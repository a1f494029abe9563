"""The two ways for workers to reach their scheduler and each other."""

import asyncio
import ipaddress
import math
import socket
from collections.abc import Sequence
from typing import Any

from distributed.comm.addressing import parse_address, parse_host_port

from .guest import Guest, GuestError, running_guests

MOST_LINKS = 16
SCHEDULER_PORT = 8786


class Links:
    """vsock to a scheduler on the host, and a link between each pair of workers."""

    most_workers: float = 1 + MOST_LINKS

    def __init__(self) -> None:
        self._guests: set[str] = set()
        # Each has to be up before the next can link to it.
        self._turn = asyncio.Lock()

    async def boot(self, name: str, options: Sequence[str], order: dict[str, Any]) -> Guest:
        async with self._turn:
            self._guests &= await running_guests()
            while True:
                links = [f"--link={peer}" for peer in sorted(self._guests)]
                try:
                    guest = await Guest.boot(name, [*options, *links], order)
                except GuestError:
                    # A peer that has ended meanwhile is no reason to give up.
                    if not (gone := self._guests - await running_guests()):
                        raise
                    self._guests -= gone
                else:
                    self._guests.add(name)
                    return guest


class Ports:
    """TCP through the host's NAT, where each worker has a port of the host's."""

    most_workers = math.inf

    def __init__(self, scheduler: str) -> None:
        self._protocol, location = parse_address(scheduler.strip())
        try:
            if self._protocol not in ("tcp", "tls"):
                raise ValueError("guests reach it only by TCP or TLS")
            host, port = parse_host_port(location.rstrip("/"), SCHEDULER_PORT)
            # This sends nothing, but shows which of our addresses the others can reach.
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((host, port))
                self._host, address = probe.getsockname()[0], probe.getpeername()[0]
            if ipaddress.ip_address(address).is_loopback:
                raise ValueError("in a guest, that address is the guest's own")
        except (OSError, OverflowError, ValueError) as error:
            raise ValueError(
                f"cannot join {scheduler!r}: {error}; give the IPv4 address at which other "
                f"machines reach the scheduler, as in tcp://192.0.2.1:{SCHEDULER_PORT}"
            ) from None
        self.scheduler = f"{self._protocol}://{address}:{port}"

    async def boot(self, name: str, options: Sequence[str], order: dict[str, Any]) -> Guest:
        with socket.create_server((self._host, 0)) as probe:
            port = probe.getsockname()[1]
        contact = f"{self._protocol}://{self._host}:{port}"
        own = {"host": "0.0.0.0", "port": port, "contact_address": contact}
        order = order | {"options": order["options"] | own}
        network = ["--net=nat", f"--publish={self._host}:{port}:{port}"]
        return await Guest.boot(name, [*options, *network], order)
