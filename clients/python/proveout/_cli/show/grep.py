"""The regular expression of `--grep`, which is refused if it would search for ever."""

import itertools
import re
import signal
from typing import NoReturn

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _

_SECONDS = 2
_MOST_MATCHES = 10_000


class Grep:
    """For the main thread only: a signal is the one way to stop a search."""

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
