"""A table of task.toml, which checks each value as it is asked for and knows which nobody asked for."""

import contextlib
import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from proveout._formats.harbor.task import TaskError
from proveout_common.text.i18n import N_


class Table:
    def __init__(self, values: Mapping[str, Any], path: str = "") -> None:
        self.values = values
        self._path = path
        self._unread = dict.fromkeys(values)
        self._children: dict[str, Table] = {}

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def name(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key

    def get(self, key: str) -> Any:
        self._unread.pop(key, None)
        return self.values.get(key)

    def unread(self) -> Iterator[str]:
        yield from map(self.name, self._unread)
        for child in self._children.values():
            yield from child.unread()

    def wrong(self, key: str, wanted: str) -> TaskError:
        if key not in self:
            return TaskError(N_("task.toml lacks {key}.").format(key=self.name(key)))
        message = N_("In task.toml, {key} must be {wanted_words}, but it is {value}.")
        value = reprlib.repr(self.values[key])
        return TaskError(message.format(key=self.name(key), wanted_words=wanted, value=value))

    def table(self, key: str) -> "Table":
        """An empty one if it is missing."""
        if not isinstance(values := self.get(key), dict | None):
            raise self.wrong(key, N_("a table"))
        return self._child(self.name(key), values or {})

    def tables(self, key: str, *, text_is: str = "") -> list["Table"]:
        """With `text_is`, an item that is a string stands for a table with that one key."""
        items = self.get(key) or []
        kinds = (dict, str) if text_is else dict
        if not isinstance(items, list) or not all(isinstance(item, kinds) for item in items):
            raise self.wrong(key, N_("a list of tables"))
        return [
            self._child(f"{self.name(key)}[{number}]", {text_is: item} if isinstance(item, str) else item)
            for number, item in enumerate(items)
        ]

    def text(self, key: str, *, required: bool = False) -> str:
        value = self.get(key)
        if not isinstance(value, str | None) or "\0" in (value or "") or (required and not value):
            raise self.wrong(key, N_("a string"))
        return value or ""

    def texts(self, key: str) -> tuple[str, ...]:
        items = self.get(key) or []
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise self.wrong(key, N_("a list of strings"))
        return tuple(items)

    def choice(self, key: str, *choices: str) -> str:
        if (value := self.text(key)) and value not in choices:
            raise self.wrong(key, " | ".join(choices))
        return value

    def boolean(self, key: str) -> bool | None:
        if not isinstance(value := self.get(key), bool | None):
            raise self.wrong(key, "true | false")
        return value

    def number(self, key: str) -> float | None:
        """Harbor takes a number in quotes too."""
        if (value := self.get(key)) is None:
            return None
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if not isinstance(value, bool) and math.isfinite(number := float(value)):
                return number
        raise self.wrong(key, N_("a number"))

    def positive(self, key: str) -> float | None:
        if (number := self.number(key)) is not None and not 0 < number < 1e9:
            raise self.wrong(key, N_("a number above 0"))
        return number

    def user(self) -> str | None:
        value = self.get("user")
        return str(value) if type(value) is int and value >= 0 else self.text("user") or None

    def variables(self) -> dict[str, str]:
        table = self.table("env")
        if any(not name or "=" in name or "\0" in name for name in table.values):
            raise TaskError(
                N_("In task.toml, {key} has a name that no variable can have.").format(key=table._path)
            )
        return {name: table.text(name) for name in table.values}

    def _child(self, path: str, values: Mapping[str, Any]) -> "Table":
        return self._children.setdefault(path, Table(values, path))
