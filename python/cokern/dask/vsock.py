"""Dask's connections over vsock://CID:PORT, which reaches the host and each linked guest.

Dask runs whatever a peer sends, and any guest can connect to the host. So both ends first prove
that they know the cluster's secret.
"""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from distributed.comm.addressing import parse_host_port
from distributed.comm.core import BaseListener, CommClosedError, Connector, FatalCommClosedError
from distributed.comm.registry import Backend, backends
from distributed.comm.tcp import MAX_BUFFER_SIZE, TCP
from tornado.iostream import IOStream, StreamClosedError

PREFIX = "vsock://"
TOKEN_SIZE = 32
PROOF_SECONDS = 60

logger = logging.getLogger(__name__)
# A worker replaces it with its host's.
secret = secrets.token_bytes(TOKEN_SIZE)


class Socket(socket.socket):
    """Dask tunes each connection as if it were TCP."""

    def setsockopt(self, level: int, *rest: Any) -> None:
        if level != socket.SOL_TCP:
            super().setsockopt(level, *rest)


def address_of(cid: object, port: int) -> str:
    return f"{PREFIX}{cid}:{port}"


async def prove(stream: IOStream, listener: str, *, accepted: bool) -> bool:
    """A proof names the listener and who gives it, so it is no use elsewhere or sent back."""

    def proof(by_listener: bool, challenge: bytes) -> bytes:
        return hmac.digest(secret, f"{listener} {by_listener} ".encode() + challenge, "sha256")

    challenge = secrets.token_bytes(TOKEN_SIZE)
    async with asyncio.timeout(PROOF_SECONDS):
        await stream.write(challenge)
        await stream.write(proof(accepted, await stream.read_bytes(TOKEN_SIZE)))
        answer = await stream.read_bytes(TOKEN_SIZE)
    return hmac.compare_digest(answer, proof(not accepted, challenge))


def open_stream(connection: socket.socket) -> IOStream:
    return IOStream(Socket(fileno=connection.detach()), max_buffer_size=MAX_BUFFER_SIZE)


class VsockConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **_: Any) -> TCP:
        cid, port = parse_host_port(address)
        with socket.socket(socket.AF_VSOCK) as connection:
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, (int(cid), port))
            own, peer = address_of(*connection.getsockname()), address_of(cid, port)
            stream = open_stream(connection)
        try:
            if not await prove(stream, peer, accepted=False):
                raise FatalCommClosedError(f"{peer} belongs to another cluster")
        except BaseException:
            stream.close()
            raise
        return TCP(stream, own, peer, deserialize)


class VsockListener(BaseListener):
    prefix = PREFIX

    def __init__(
        self,
        address: str,
        handle: Callable[[TCP], Awaitable[None]],
        deserialize: bool,
        allow_offload: bool = True,
        **_: Any,
    ) -> None:
        super().__init__()
        self._cid, self._port = parse_host_port(address, 0)
        self._handle, self._deserialize, self._allow_offload = handle, deserialize, allow_offload
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._socket = socket.socket(socket.AF_VSOCK)
        self._socket.setblocking(False)
        self._socket.bind((socket.VMADDR_CID_ANY, self._port or socket.VMADDR_PORT_ANY))
        self._socket.listen(socket.SOMAXCONN)
        self._port = self._socket.getsockname()[1]
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._accept)

    def stop(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()

    @property
    def listen_address(self) -> str:
        return address_of(self._cid, self._port)

    contact_address = listen_address

    def _accept(self) -> None:
        try:
            connection, peer = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        task = asyncio.create_task(self._serve(open_stream(connection), address_of(*peer)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, stream: IOStream, peer: str) -> None:
        try:
            if not await prove(stream, self.listen_address, accepted=True):
                logger.warning("%s does not know the cluster's secret, and is turned away", peer)
                stream.close()
                return
            comm = TCP(stream, self.listen_address, peer, self._deserialize)
            comm.allow_offload = self._allow_offload
            await self.on_connection(comm)
        except (CommClosedError, StreamClosedError, TimeoutError):
            stream.close()
            return
        await self._handle(comm)


class VsockBackend(Backend):
    def get_connector(self) -> VsockConnector:
        return VsockConnector()

    def get_listener(self, *arguments: Any, **options: Any) -> VsockListener:
        return VsockListener(*arguments, **options)

    def get_address_host(self, location: str) -> str:
        return location.partition(":")[0]

    def get_address_host_port(self, location: str) -> Any:
        return parse_host_port(location)

    def resolve_address(self, location: str) -> str:
        return location

    def get_local_address_for(self, location: str) -> str:
        return str(socket.VMADDR_CID_ANY)


backends["vsock"] = VsockBackend()
