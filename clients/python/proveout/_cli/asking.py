"""Asks at a terminal whether attempts are to be paid for again after an upgrade or a new limit."""

import os
import select
import sys
import termios
from typing import Literal

from proveout._cli.interrupts import Interrupts
from proveout._cli.output.cells import wrapped
from proveout._cli.output.renderers import is_in_ci
from proveout._cli.output.terminal import Descriptor
from proveout._cli.output.wording import and_more, part_words
from proveout._json.values import known
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import _, ngettext
from proveout_protos.runner_pb2 import Question

Choice = Literal["run", "keep", "stop"]

_CHOICES: tuple[Choice, ...] = ("run", "keep", "stop")
_MOST_NAMED = 12
_INTERRUPT_POLL = 0.1


def can_ask(output_mode: str | None) -> bool:
    """Whether a person is there to answer. A CI job may have a terminal, and nobody at it."""
    is_for_a_person = output_mode == "human" or (output_mode in (None, "auto") and not is_in_ci(os.environ))
    terminal = _terminal()
    return is_for_a_person and os.isatty(0) and terminal.is_terminal and not terminal.in_background()


def ask(question: Question, interrupts: Interrupts) -> Choice:
    """There is no default. An interrupt, or the end of the input, means "stop"."""
    terminal = _terminal()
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
    cost = known(question, "forecast_cost")
    forecast = (
        _("Forecast: about {amount}").format(amount=money(cost)) if cost else _("Forecast: cost unknown")
    )
    duration = _("about {duration}").format(duration=seconds(question.forecast_seconds))
    return [
        what.format(count=question.attempts, parts=names),
        f"{forecast}{_terminal().style.separator}{duration}",
    ]


def _read_line(interrupts: Interrupts) -> bytes:
    while not interrupts.stopping:
        if select.select([0], [], [], _INTERRUPT_POLL)[0]:
            return os.read(0, 4096)
    return b""


def _terminal() -> Descriptor:
    return Descriptor(2, sys.stderr.encoding, os.environ)
