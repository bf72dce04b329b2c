"""Rows from JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from proveout._formats.cases.rows import DEEPEST, TOO_DEEP, CasesError, Numbered, list_name
from proveout._project.text import pasted_mistake
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import start_of

_SPACE = re.compile(r"[ \t\n\r]*")
# Joining files leaves their byte order marks between the rows.
_BETWEEN_ROWS = re.compile(r"[ \t\n\r\ufeff\x1e]*")
_LAST_COMMA = re.compile(r",\s*[\]}]\Z")


def read_json(text: str, *, lines: bool) -> Iterator[Numbered]:
    """The rows of a list of objects, of one object after another, or of an object that holds the list."""
    cursor = _Cursor(text if "\n" in text else text.replace("\r", "\n"), lines)
    if cursor.peek() == "[":
        cursor.lines = False
        yield from cursor.items()
        if cursor.peek():
            message = N_("More follows the list of cases. Each case must be an object.")
            raise CasesError(message, cursor.line())
        return
    start, first = cursor.position, True
    while cursor.peek(_BETWEEN_ROWS):
        line, row = cursor.line(), cursor.value()
        if first and not lines and isinstance(row, dict) and not cursor.peek():
            yield from _Cursor(cursor.text, False, start).items_under(list_name(row, line))
        else:
            yield line, row
        first = False


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        name, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        message = N_("An object has the key {key} twice. Remove or rename one.")
        raise CasesError(message.format(key=repr(start_of(name, 80))))
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


class _Cursor:
    """A place in the text. The json module reads each row, and this steps between them to count lines."""

    def __init__(self, text: str, lines: bool, position: int = 0) -> None:
        self.text, self.lines, self.position = text, lines, position
        self._counted, self._line = 0, 1

    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def peek(self, skipped: re.Pattern[str] = _SPACE) -> str:
        if space := skipped.match(self.text, self.position):
            self.position = space.end()
        return self.text[self.position : self.position + 1]

    def value(self) -> Any:
        self.peek()
        start = self.position
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            raise self._invalid(error) from None
        except CasesError as error:
            raise CasesError(error.problem, self.line()) from None
        except RecursionError:
            raise CasesError(TOO_DEEP, self.line()) from None
        except ValueError:
            raise CasesError(N_("A number has too many digits. Put it in quotes."), self.line()) from None
        if end - start > 2 * DEEPEST and _is_too_deep(value):
            raise CasesError(TOO_DEEP, self.line())
        self.position = end
        return value

    def items(self) -> Iterator[Numbered]:
        self.position += 1
        while self.peek() != "]":
            yield self.line(), self.value()
            if self.peek() == ",":
                self.position += 1
            elif self.peek() != "]":
                message = N_("This is not valid JSON: a comma or a closing ] is missing.")
                raise CasesError(message, self.line())
        self.position += 1

    def items_under(self, name: str) -> Iterator[Numbered]:
        """The items of the list under `name`, in an object that is known to be valid and to have one."""
        while True:
            self.position += 1
            key = self.value()
            self.peek()
            self.position += 1
            self.peek()
            if key == name:
                return self.items()
            self.value()
            self.peek()

    def _invalid(self, error: json.JSONDecodeError) -> CasesError:
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        if self.lines and error.lineno != self.line():
            # The decoder only notices on a later line that this one was cut short.
            return CasesError(N_("This is not valid JSON: the object on this line never ends."), self.line())
        if self.text.startswith(("//", "/*", "#"), error.pos):
            return CasesError(N_("JSON has no comments. Remove this one."), error.lineno)
        near = self.text[max(0, error.pos - 200) : error.pos + 1]
        if _LAST_COMMA.search(near) or "trailing comma" in reason:
            return CasesError(N_("JSON allows no comma before a closing bracket. Remove it."), error.lineno)
        problem = N_("This is not valid JSON. {problem} at column {column}.").format(
            problem=reason, column=error.colno
        )
        return CasesError(pasted_mistake(self.text, error.lineno) or problem, error.lineno)


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
