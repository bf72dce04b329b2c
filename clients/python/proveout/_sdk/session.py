"""The eval's side of a turn: a `Session` sends the message, and a `Turn` is what comes back."""

import json
import os
from collections.abc import Coroutine, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from proveout._sdk.checks import CheckBook
from proveout._sdk.errors import AttemptError
from proveout._sdk.evidence_checks import EvidenceChecks
from proveout._sdk.matchers import is_command_result
from proveout._sdk.reply import BUCKETS, Event, Status, Usage, from_proto
from proveout._sdk.runtime import Caller, Runtime
from proveout._sdk.transfers import HostPath, host_file, upload
from proveout._sdk.wire import wire_text
from proveout_common.matching.findings import why_unfinished
from proveout_common.matching.previews import preview
from proveout_common.matching.texts import folded
from proveout_common.text.i18n import N_
from proveout_protos import model_pb2
from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import Send, WorkerMessage

_STATUSES: dict[int, Status] = {
    model_pb2.TURN_STATUS_COMPLETED: "completed",
    model_pb2.TURN_STATUS_WAITING: "waiting",
}


class Turn(EvidenceChecks):
    """One message to the agent, and all that it did in reply. Its checks look at this turn alone."""

    def __init__(self, turn: model_pb2.Turn, book: CheckBook) -> None:
        self._turn = turn
        self._reply = turn.reply
        self._book = book
        self._scope = {"turn": turn.index}
        # Whether the eval has looked at what the agent said or did, and so may have made any value of it.
        self._was_read = False

    @property
    def message(self) -> str:
        """What was sent."""
        return self._turn.message

    @property
    def text(self) -> str:
        self._was_read = True
        return self._reply.text

    @cached_property
    def data(self) -> Any:
        """The agent's structured answer, as JSON values, or None."""
        self._was_read = True
        return json.loads(self._reply.data_json or "null")

    @cached_property
    def events(self) -> list[Event]:
        self._was_read = True
        return [from_proto(event) for event in self._reply.events]

    @cached_property
    def usage(self) -> Usage:
        """The tokens that the turn used. A bucket that the agent did not report is None."""
        usage = self._reply.usage
        return Usage(**{bucket: getattr(usage, bucket) for bucket in BUCKETS if usage.HasField(bucket)})  # type: ignore[arg-type]

    @property
    def cost(self) -> float | None:
        """What the turn cost in US dollars, or None if unknown."""
        self._book.saw_cost = True
        return self._reply.cost if self._reply.HasField("cost") else None

    @property
    def status(self) -> Status:
        """How it ended: "completed", "failed" (also if it was cut off), or "waiting" for input."""
        return _STATUSES.get(self._reply.status, "failed")

    @property
    def duration(self) -> float:
        return self._turn.duration

    def __repr__(self) -> str:
        return f"Turn(status={self.status!r}, text={self.text!r})"


class Session(EvidenceChecks):
    """A conversation with the agent, from `t.new_session()`. Its checks look at its own turns alone."""

    # How the user's code spells it, for messages.
    _name = "session"

    def __init__(self, runtime: Runtime, book: CheckBook, number: int, turns: list[Turn]) -> None:
        self._runtime = runtime
        self._book = book
        self._number = number
        self._scope = {"session": number}
        # Those of every session, in the order in which they ended.
        self._turns = turns
        self._last: Turn | None = None

    def send(self, text: str, *, files: HostPath | Iterable[HostPath] = ()) -> Coroutine[Any, Any, Turn]:
        """Sends a message, and waits for the agent's whole turn.

        Args:
            files: Project files or folders that go with it. With a sandbox, each is first uploaded
                to the same relative path.
        """
        send = Send(message=_message(text), session=self._number)
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        return self._runtime.operation(f"{self._name}.send", self._take_turn, send, paths, must_finish=True)

    def respond(self, text: str, *, to: Event | str | None = None) -> Coroutine[Any, Any, Turn]:
        """Answers the agent's request for input, and waits for the turn that follows.

        Args:
            to: The request or its call id, where the last turn made several.
        """
        send = Send(message=_message(text), session=self._number)
        return self._runtime.operation(f"{self._name}.respond", self._answer, send, to, must_finish=True)

    async def _answer(self, source: SourceLine, send: Send, to: Event | str | None) -> Turn:
        last = self._last
        if last is None:
            raise AttemptError("nothing-to-answer", "respond() answers a turn, so send a message first.")
        requests = [event.call_id for event in last._reply.events if event.type == "input.requested"]
        if last.status != "waiting":
            # The eval expected a question and the agent asked none, which is the agent's failure.
            seen = f"the turn was {last.status}: {preview(last.text)}"
            self._book.failed_assertion("the agent asks for input", source, seen)
            self._runtime.stop_eval()
        wanted = to.call_id if isinstance(to, Event) else to
        if (wanted is None and len(requests) > 1) or (wanted is not None and wanted not in requests):
            raise AttemptError(
                "nothing-to-answer",
                N_(
                    "Pass respond() one of the last turn's requests for input, as to=. They are {requests}."
                ).format(requests=requests),
            )
        send.responds_to = wanted or next(iter(requests), "")
        return await self._take_turn(source, send, [])

    async def _take_turn(self, source: SourceLine, send: Send, files: list[HostPath]) -> Turn:
        runtime = self._runtime
        runtime.refuse_if_stopped()
        for file in files:
            send.files.append(await self._attach(source, file))
        runtime.state.set_up.is_over = True
        answer = await runtime.request(WorkerMessage(source=source, send=send))
        self._last = Turn(answer.turn, self._book)
        self._turns.append(self._last)
        return self._last

    async def _attach(self, source: SourceLine, file: HostPath) -> str:
        root = self._runtime.root
        path = host_file(self._runtime, file)
        normal = Path(os.path.normpath(path))
        inside = normal.is_relative_to(root)
        name = normal.relative_to(root).as_posix() if inside else normal.name
        if not self._runtime.has_sandbox:
            return wire_text(name if inside else str(normal))
        caller = Caller(self._runtime, source)
        await self._runtime.state.set_up.take(lambda by: upload(by, path, name), caller, by_eval=True)
        return wire_text(name)


def _message(text: str) -> str:
    if not isinstance(text, str):
        message = N_("A message is a str, not {given}. Pass str(...) or json.dumps(...).")
        raise TypeError(message.format(given=type(text).__name__))
    return wire_text(text)


def doubt_about(value: object, turns: Sequence[Turn]) -> str:
    """Why a value may lack something that the agent would have said, or "".

    Where a value came from cannot be seen, so any may be an unfinished turn's, unless it is plainly not.
    """
    if isinstance(value, Turn):
        return why_unfinished(value._turn)
    doubts = [why_unfinished(turn._turn) for turn in turns]
    if not any(doubts) or is_command_result(value):
        return ""
    if isinstance(value, str) and value:
        own = [doubt for doubt, turn in zip(doubts, turns, strict=True) if turn._reply.text == value]
        doubts = own or doubts
    return next(filter(None, doubts), "")


def doubt_about_derived(turns: Sequence[Turn]) -> str:
    """Why a value that the eval worked out, such as a count or a label, may stand for an absence, or ""."""
    return next(filter(None, (why_unfinished(turn._turn) for turn in turns if turn._was_read)), "")


def is_derived(value: object, turns: Sequence[Turn]) -> bool:
    """Whether the eval may have worked a value out. A turn, its status, data or text is seen as it is."""
    if isinstance(value, str):
        return not any(value == turn.status or folded(value) in folded(turn._reply.text) for turn in turns)
    is_data = any(value is vars(turn).get("data") for turn in turns)
    return not (isinstance(value, Turn) or is_data)
