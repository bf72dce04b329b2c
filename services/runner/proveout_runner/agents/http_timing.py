"""Times a server's answer: from the last byte of the request to the last of the response."""

import contextlib
import socket
import struct
import sys
import time
from collections.abc import Iterator

import httpx

# Linux notes when a connection last carried data, however late this process gets round to reading it.
KERNEL_KEEPS_TIME = sys.platform == "linux"
# In struct tcp_info: the milliseconds since data was last sent, and last received.
_AGES = struct.Struct("44xI4xI")


class AnswerTimer:
    """The connection is not timed: it is proveout's choice to make a new one for each turn."""

    def __init__(self) -> None:
        # Over all the requests of one exchange, redirects included.
        self.seconds = 0.0
        self._sent_at = time.monotonic()

    async def trace(self, event: str, details: object) -> None:
        """For httpx's extension of this name."""
        if event.endswith("send_request_headers.started"):
            self._sent_at = time.monotonic()

    @contextlib.contextmanager
    def reading(self, response: httpx.Response) -> Iterator[None]:
        """The response is read inside this."""
        # A copy, since httpx may close its own socket at the last byte.
        with contextlib.ExitStack() as exits:
            copy = None
            with contextlib.suppress(OSError):
                own = response.extensions["network_stream"].get_extra_info("socket")
                copy = exits.enter_context(socket.fromfd(own.fileno(), socket.AF_INET, socket.SOCK_STREAM))
            yield
            seconds = _by_the_kernel(copy) if copy else None
        self.seconds += time.monotonic() - self._sent_at if seconds is None else seconds


def _by_the_kernel(connection: socket.socket) -> float | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error):
            sent, received = _AGES.unpack(
                connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _AGES.size)
            )
            # A kernel that does not keep these gives 0 for both.
            if sent and sent >= received:
                return float(sent - received) / 1000
    return None
