"""What `show` was asked for: a scope, and the slices to cut from it."""

import argparse
import itertools
import os
import re
import signal
from dataclasses import dataclass
from typing import NoReturn

from proveout_common.results.selection import selects
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos.views_pb2 import ViewRequest

_SECONDS = 2
_MOST_MATCHES = 10_000

_SLICES = ("source", "execution", "timing", "diff", "trace")
_CARDS = re.compile(r"all|cmd[0-9]+|t[0-9]+(\.c[0-9]+)?")


class Grep:
    """The regular expression of `--grep`, which is refused if it would search for ever.

    It is for the main thread only, since a signal is the one way to stop a search.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._pattern = re.compile(text, re.MULTILINE)
        except (re.error, RecursionError, OverflowError) as error:
            message = _("--grep takes a regular expression, and this is not one: {reason}.")
            raise Fault("usage", message.format(reason=error)) from None
        signal.signal(signal.SIGVTALRM, _give_up)

    def spans(self, text: str, most: int = _MOST_MATCHES) -> list[tuple[int, int]]:
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
        try:
            return [match.span() for match in itertools.islice(self._pattern.finditer(text), most)]
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def finds(self, text: str) -> bool:
        return bool(self.spans(text, 1))


def _give_up(number: int, frame: object) -> NoReturn:
    message = _("--grep took over {seconds} s on one text. Give a simpler expression.")
    raise Fault("usage", message.format(seconds=_SECONDS))


@dataclass(frozen=True)
class Request:
    locators: list[str]
    evals: list[str]
    experiments: list[str]
    history: bool
    slices: list[str]
    grep: Grep | None
    expand: str | None
    full_timing: bool

    @property
    def is_side_by_side(self) -> bool:
        return len(self.experiments) > 1

    @property
    def picks_cards(self) -> bool:
        return bool(self.grep or self.expand)

    def views(self, *, for_page: bool) -> ViewRequest:
        """The views that the slices need. JSON has the exact patch and the stored spans instead."""
        return ViewRequest(
            # Any page may name a call or a command, if only in the steps that it suggests.
            transcript=for_page or "execution" in self.slices,
            source="source" in self.slices,
            timeline="timing" in self.slices or (for_page and "trace" in self.slices),
            patch=for_page and "diff" in self.slices,
        )

    def place_of(self, experiment: str) -> tuple[int, str]:
        """Sorts experiments in the order in which they were typed."""
        typed = (at for at, prefix in enumerate(self.experiments) if selects([prefix], experiment))
        return next(typed, 0), experiment

    def scope_words(self) -> list[str]:
        """The arguments that select the same attempts again."""
        experiments = [
            word
            for each in self.experiments
            for word in ([f"--exp={each}"] if each[:1] == "-" else ["--exp", each])
        ]
        return [*self.locators, *self.evals, *experiments, *(["--history"] if self.history else [])]

    def slice_words(self) -> list[str]:
        """The arguments that cut the same slices again."""
        words = [
            "--timing=full" if name == "timing" and self.full_timing else f"--{name}" for name in self.slices
        ]
        if self.grep:
            words.append(f"--grep={self.grep.text}")
        return [*words, *(["--expand", self.expand] if self.expand else [])]


def read_request(args: argparse.Namespace) -> Request:
    targets = list(dict.fromkeys(map(_decoded, args.targets)))
    locators = [target for target in targets if target.startswith("@")]
    if locators and (len(locators) < len(targets) or args.exp):
        raise Fault("usage", _("A locator names one attempt, so it cannot go with eval ids or --exp."))
    if args.grep is not None and args.expand is not None:
        raise Fault("usage", _("--grep finds cards and --expand opens them. Give one of the two."))
    if args.expand is not None and not _CARDS.fullmatch(args.expand):
        message = _("{text} names no card. Give an id such as t2.c3 or cmd1, a turn such as t2, or all.")
        raise Fault("usage", message.format(text=repr(args.expand)))
    implied = "execution" if args.grep is not None or args.expand else None
    return Request(
        locators=locators,
        evals=[] if locators else targets,
        experiments=list(dict.fromkeys(map(_decoded, args.exp))),
        history=args.history,
        slices=[name for name in _SLICES if getattr(args, name) or name == implied],
        grep=None if args.grep is None else Grep(_decoded(args.grep)),
        expand=args.expand,
        full_timing=args.timing == "full",
    )


def _decoded(argument: str) -> str:
    return os.fsencode(argument).decode("utf-8", "replace")
