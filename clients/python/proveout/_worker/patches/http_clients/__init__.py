"""Meets each HTTP request where its client sends it, so that a model request can pass the runner.

A module here patches one library, and is loaded only once that library is. Each hooks the lowest layer, so
layers that sit on each other show a request once. `carrying.py` has the steps that they share.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

# Set while a patched client sends, so that its connections are not taken for another client's.
IS_SENDING: ContextVar[bool] = ContextVar("proveout_is_sending", default=False)


class Outgoing(NamedTuple):
    """A request that a client is about to send."""

    method: str
    url: str
    headers: Mapping[Any, Any]
    # None if it is a stream, which only the client may read.
    body: bytes | None
    # When a transport of the user's own was given it, if that has answered already.
    sent_at: float | None = None


class Canned(NamedTuple):
    """A response that comes from the runner."""

    status: int
    headers: dict[str, str]
    body: bytes


class Exchange(Protocol):
    """One model request, from its first send to its last. Any thread may call it, or what it is given."""

    def begin(self, deliver: Callable[[Canned | None], object], *, blocks_others: bool) -> None:
        """Asks for leave to send it. Delivers None for that, or else the response to give."""

    def send(self) -> bytes | None:
        """It is being sent now. Returns a body to send in place of its own."""

    def respond(self, status: int, headers: dict[str, str]) -> bool:
        """The response has begun. Returns whether `feed` changes its body, which is then decoded."""

    def feed(self, raw: bytes) -> bytes:
        """Takes a piece of the body as it came. Returns what is to be passed on."""

    def finish(self) -> bytes:
        """The body has ended. Returns what was held back."""

    def take_back(self) -> bool:
        """After the body of an error: whether to send it again at once, with its own body."""

    def settle(self, deliver: Callable[[bool], object]) -> None:
        """After the body of an error: delivers whether to begin again."""

    def fail(self, exception: BaseException | None) -> None:
        """The connection broke, or with None the client gave up. Does nothing once it has ended."""


class Listener(Protocol):
    """Hears of all that leaves the process, in the context of the code that sends it."""

    def meet(self, request: Outgoing) -> Exchange | None:
        """None unless it is a model request that is to pass the runner."""

    def may_be_a_models(self, method: str, url: str) -> bool:
        """Whether its path is that of a model request."""

    def note_plain(self, method: str, url: str) -> None:
        """A client that is not patched has sent a request, of which only this is known."""

    def note_connection(self, connection: Any, server: str) -> None:
        """A socket of no HTTP client's is connecting."""

    def note_server(self, server: str) -> None:
        """A server is being called that is no model's."""

    def note_backend(self, connection: Any, server: str) -> None:
        """A connection is being made to such a server, and later turns may use it unheard."""

    def note_grpc(self, server: str, method: str) -> None:
        """A gRPC call is being made."""

    def note_process(self) -> None:
        """A process is being started."""

    def note_blocked(self, call_id: str) -> None:
        """A framework has kept the call of a tool with this id from running."""
