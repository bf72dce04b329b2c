"""Shows a run that has started until it has its result, and cancels it on an interrupt."""

import contextlib
from collections.abc import Callable

from proveout._cli.asking import ask
from proveout._cli.interrupts import Interrupts
from proveout._cli.output.coordinator import Coordinator
from proveout._client.connection import Connection
from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import RunEvent


def follow(
    connection: Connection,
    run: str,
    coordinator: Coordinator,
    interrupts: Interrupts,
    on_event: Callable[[RunEvent], None],
) -> RunResult:
    """`on_event` gets each event but the result, before it is shown. A question is put to the user."""

    def cancel() -> None:
        with contextlib.suppress(Fault):
            connection.cancel(run)
        coordinator.interrupted()

    with interrupts.calling(cancel):
        for response in connection.watch(run):
            events = list(response.events)
            result = events.pop().result if events and events[-1].HasField("result") else None
            for event in events:
                on_event(event)
            coordinator.receive(events, response.progress if response.HasField("progress") else None)
            for question in (event.question for event in events if event.HasField("question")):
                with coordinator.set_aside():
                    choice = ask(question, interrupts)
                if choice == "stop":
                    interrupts.stop()
                else:
                    connection.answer(run, keep=choice == "keep")
            if result is not None:
                return result
    raise Fault("runner-unavailable", "The runner stopped before the run had a result. Run it again.")
