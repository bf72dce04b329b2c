"""What `run`, `check` and `compare --run` share: starting a run and showing it until it has its result.

An interrupt cancels the run. If stored attempts would be paid for again, a person at the terminal is asked.
"""

import argparse
import contextlib
import os
import select
import termios
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from proveout._cli.interrupts import INTERRUPTED, Interrupts
from proveout._cli.output.cells import wrapped
from proveout._cli.output.coordinator import Coordinator
from proveout._cli.output.renderers import Renderer, is_in_ci
from proveout._cli.output.terminal import Terminal, standard_error
from proveout._cli.output.wording import and_more, forecast_words, part_words
from proveout._client.connection import Connection
from proveout._json.values import known
from proveout._project.root import load_project
from proveout._sdk.wire import wire_text
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import N_, _, ngettext
from proveout_protos.model_pb2 import COMPLETION_FAULTED, COMPLETION_INTERRUPTED, Error, RunResult
from proveout_protos.runner_pb2 import Question, RunEvent, RunOptions
from proveout_protos.worker_pb2 import Selection

_MOST_NAMED = 12
_INTERRUPT_POLL = 0.1


_Choice = Literal["run", "keep", "stop"]


_CHOICES: tuple[_Choice, ...] = ("run", "keep", "stop")


def selection_of(args: argparse.Namespace) -> Selection:
    """What `EXPERIMENT [EVAL...]` and `--tag` select."""
    targets = [wire_text(target) for target in args.targets]
    return Selection(experiments=targets[:1], evals=targets[1:], tags=map(wire_text, args.tag))


def coordinator_for(renderer: Renderer, output: Terminal, interrupts: Interrupts) -> Coordinator:
    """A coordinator that stops the run if it cannot write, and gives the terminal back on a signal."""
    coordinator = Coordinator(renderer, output, standard_error(), interrupts.stop)
    interrupts.terminal_aside = coordinator.set_aside
    return coordinator


def start_and_follow(
    args: argparse.Namespace,
    options: RunOptions,
    services: contextlib.ExitStack,
    coordinator: Coordinator,
    on_event: Callable[[RunEvent], None] = lambda event: None,
) -> RunResult:
    """Runs what the arguments select, on a connection that `services` closes. Faults go in the result."""
    interrupts: Interrupts = args.interrupts
    try:
        project = load_project(Path.cwd())
        if not interrupts.stopping:
            connection = services.enter_context(Connection(project, args.results))
        if interrupts.stopping:
            return RunResult(completion=COMPLETION_INTERRUPTED, exit_code=INTERRUPTED)
        run_id = connection.start_run(selection_of(args), options)
        return follow(connection, run_id, coordinator, interrupts, on_event)
    except Exception as failure:
        from proveout._cli.failures import explained

        return faulted(*explained(failure, args.results))


def faulted(error: Error, exit_code: int) -> RunResult:
    return RunResult(completion=COMPLETION_FAULTED, error=error, exit_code=exit_code)


def follow(
    connection: Connection,
    run: str,
    coordinator: Coordinator,
    interrupts: Interrupts,
    on_event: Callable[[RunEvent], None],
) -> RunResult:
    """Shows a run that has started, and returns its result. `on_event` first sees each other event."""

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
                    choice = _ask(question, interrupts)
                if choice == "stop":
                    interrupts.stop()
                else:
                    connection.answer(run, keep=choice == "keep")
            if result is not None:
                return result
    raise Fault("runner-unavailable", N_("The runner stopped before the run had a result. Run it again."))


def can_ask(output_mode: str | None) -> bool:
    """Whether a person is there to answer. A CI job may have a terminal, and nobody at it."""
    is_for_a_person = output_mode == "human" or (output_mode in (None, "auto") and not is_in_ci(os.environ))
    terminal = standard_error()
    return is_for_a_person and os.isatty(0) and terminal.is_terminal and not terminal.in_background()


def _ask(question: Question, interrupts: Interrupts) -> _Choice:
    """Asks at the terminal, with no default. An interrupt, or the end of input, is "stop"."""
    terminal = standard_error()
    prompt = terminal.style.paint("bold", _("[r]un them again, [k]eep the stored results, or [s]top? "))
    try:
        # What was typed ahead was not meant for this question.
        termios.tcflush(0, termios.TCIFLUSH)
        lines = (line for text in _explanation(question) for line in wrapped(text, terminal.size()[0]))
        terminal.write("".join(f"{line}\n" for line in lines) + prompt)
        while typed := _read_line(interrupts):
            word = typed.decode(errors="replace").strip().lower()
            if choice := next((one for one in _CHOICES if word in (one, one[0])), None):
                return choice
            terminal.write(prompt)
        terminal.write("\n")
    except (OSError, termios.error):
        pass  # The terminal has hung up.
    return "stop"


def _explanation(question: Question) -> list[str]:
    names = one_line(part_words(question.changes[:_MOST_NAMED]))
    if (more := len(question.changes) - _MOST_NAMED) > 0:
        names += f" {and_more(more)}"
    what = ngettext(
        "{count:,} stored attempt would run again, only because of a change to: {parts}.",
        "{count:,} stored attempts would run again, only because of a change to: {parts}.",
        question.attempts,
    )
    forecast = forecast_words(known(question, "forecast_cost") or None, question.forecast_seconds)
    return [
        what.format(count=question.attempts, parts=names),
        standard_error().style.separator.join(forecast),
    ]


def _read_line(interrupts: Interrupts) -> bytes:
    while not interrupts.stopping:
        if select.select([0], [], [], _INTERRUPT_POLL)[0]:
            return os.read(0, 4096)
    return b""
