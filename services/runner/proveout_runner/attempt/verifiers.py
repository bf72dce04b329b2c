"""An attempt's verifiers: fresh sandboxes that get nothing of the agent's but its changes to chosen paths."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.model_pb2 import Error, FileChange
from proveout_protos.sandbox_pb2 import OpenRequest
from proveout_protos.worker_pb2 import FillVerifier
from proveout_runner.attempt.changes import apply_changes, select
from proveout_runner.attempt.context import RunContext
from proveout_runner.attempt.deadline import tear_down
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.model.target import Conditions

MOST_OPEN = 8
_NAMED_FILES = 10


@dataclass
class Verifiers:
    """The open verifiers of one attempt, by number. They run within its slot and wait for no other, so
    attempts cannot block each other."""

    # The request for the agent's sandbox, of which a verifier's is a variant.
    request: OpenRequest
    conditions: Conditions
    context: RunContext
    recorder: Recorder
    on_lost: Callable[[Error], None]
    _open: dict[int, Workspace] = field(default_factory=dict)
    _closing: dict[asyncio.Task[None], Sandbox] = field(default_factory=dict)
    # Those that wait for their provider's turn to create, and since when any has.
    _queued: set[int] = field(default_factory=set)
    _queued_since: float = 0.0
    _waited: float = 0.0

    def waited(self) -> float:
        """The time spent behind other attempts' sandboxes."""
        return self._waited + (time.monotonic() - self._queued_since if self._queued else 0.0)

    async def open(self, number: int, environment: str = "") -> None:
        if environment and environment not in self.conditions.function.verifier_environments:
            raise Fault("bad-request", f"{environment!r} is not among the eval's verifier_environments")
        if not number or number in self._open:
            raise Fault("bad-request", f"open_verifier needs a new number above 0, not {number}")
        if len(self._open) >= MOST_OPEN:
            message = N_("An attempt can have {count} verifiers open at once. Leave one first.")
            raise Fault("too-many-verifiers", message.format(count=MOST_OPEN))
        sandbox = Sandbox(self.context.broker, self.on_lost)
        workspace = Workspace(sandbox, self.recorder, self.context.masker)
        workspace.verifier, self._open[number] = number, workspace
        # So that verifiers used one after another never need room for two.
        await self._closed()
        self._set_queued(self._queued | {number})
        try:
            await sandbox.open(
                self._request_for(number, environment),
                on_creating=lambda: self._set_queued(self._queued - {number}),
                on_retry=lambda error: self.recorder.note(f"creating the verifier again: {error.message}"),
            )
        finally:
            self._set_queued(self._queued - {number})
        if self.conditions.sandbox and not environment:
            for script in self.conditions.sandbox.setup_scripts:
                await workspace.run_setup(script)

    def workspace(self, number: int) -> Workspace:
        if number not in self._open:
            message = N_("This verifier is gone. Use it only inside its `async with` block.")
            raise Fault("verifier-closed", message)
        return self._open[number]

    async def fill(self, number: int, wanted: FillVerifier, agents: Sandbox) -> None:
        """Copies the agent's changes from its sandbox into a verifier. No turn may be running."""
        diff, blobs = await agents.diff()
        taken, left, stray_links = select(diff, blobs, wanted, agents.workdir)
        await apply_changes(self.workspace(number).sandbox, taken, blobs)
        self.recorder.log(f"verifier {number} got the agent's changes to: {_names(taken)}")
        if left:
            self.recorder.log(f"verifier {number} did not get those to: {_names(left)}")
        if stray_links:
            message = N_("A verifier did not get the agent's symlinks that lead out of its paths: {names}")
            text = message.format(names=_names(stray_links))
            self.recorder.warn(new_warning("verifier-stray-link", text))

    def close(self, number: int) -> None:
        """Starts to destroy a verifier. The eval goes on meanwhile."""
        if workspace := self._open.pop(number, None):
            workspace.sandbox.on_lost = lambda error: None
            task = asyncio.create_task(self._destroy(workspace.sandbox))
            self._closing[task] = workspace.sandbox
            task.add_done_callback(self._closing.pop)

    async def close_all(self) -> None:
        for number in list(self._open):
            self.close(number)
        await self._closed()

    def hang_up(self) -> None:
        """Ends all calls, upon which the broker destroys whatever is left."""
        for task in self._closing:
            task.cancel()
        for sandbox in (*self._closing.values(), *(one.sandbox for one in self._open.values())):
            sandbox.hang_up()

    def _request_for(self, number: int, environment: str) -> OpenRequest:
        request = OpenRequest()
        request.CopyFrom(self.request)
        if environment:
            experiment = self.conditions.experiment
            request.settings.CopyFrom(experiment.environments[environment].settings)
            # Had it failed, the attempt would not have begun.
            request.image_id = str(self.context.images[experiment.id, environment])
        request.labels["verifier"] = str(number)
        # Only the agent needs its own program and skills.
        request.settings.ClearField("mounts")
        request.may_keep_for = 0
        return request

    def _set_queued(self, queued: set[int]) -> None:
        self._waited, self._queued_since, self._queued = self.waited(), time.monotonic(), queued

    async def _closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)

    async def _destroy(self, sandbox: Sandbox) -> None:
        try:
            if warning := await tear_down(N_("Removing a verifier"), sandbox.destroy):
                self.recorder.warn(warning)
        finally:
            sandbox.hang_up()


def _names(files: Sequence[FileChange]) -> str:
    more = len(files) - _NAMED_FILES
    named = ", ".join(file.path for file in files[:_NAMED_FILES]) or "nothing"
    return f"{named} and {more:,} more" if more > 0 else named
