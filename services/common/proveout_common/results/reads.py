"""The keys of an attempt's reads: what it depends on beyond its fingerprint, each with a digest.

A file's key is its path. Any other key is `(KIND NAME)`, and may go on with where the worker finds it.
"""

import functools
from collections.abc import Iterable
from typing import Literal

from proveout_common.text.i18n import N_

Kind = Literal["file", "module", "package", "variable", "program", "code"]

# What a change may be called, besides a read: the parts of a fingerprint.
_PARTS = {
    name: name
    for name in (
        *(N_("agent"), N_("agent code"), N_("agent options"), N_("agent version"), N_("case"), N_("eval")),
        *(N_("eval code"), N_("experiment"), N_("hooks"), N_("image"), N_("judge"), N_("judge settings")),
        *(N_("ledger settings"), N_("model"), N_("model endpoint"), N_("sandbox settings")),
        N_("tracing settings"),
    )
}
_KINDS = {"file": N_("file {name}"), "module": N_("module {name}")}


def read_key(kind: Kind, name: str, place: str = "") -> str:
    return f"({kind} {name}) {place}" if place else f"({kind} {name})"


def split_key(key: str) -> tuple[str, str, str]:
    """The kind, the name and the place. A file's kind is "file", and its name is its path."""
    if not key.startswith("("):
        return "file", key.removeprefix("./"), ""
    what, _, place = f"{key} ".partition(") ")
    kind, _, name = what[1:].partition(" ")
    return kind, name, place[:-1]


def read_name(key: str) -> str:
    """A read as the plan shows it: its kind and its name, such as `file PATH` or `package NAME`."""
    kind, name, _ = split_key(key)
    return f"{kind} {name}"


def change_names(names: Iterable[str]) -> str:
    """Lists changes, such as "model, file prompt.txt", as a text that can be translated.

    A change's name is its id too, which `accept` takes, so it is stored and sent without a template.
    """
    words = []
    for name in names:
        kind, _, rest = name.partition(" ")
        words.append(_KINDS[kind].format(name=rest) if kind in _KINDS and rest else _PARTS.get(name, name))
    pair = N_("{names}, {name}")
    return functools.reduce(lambda before, word: pair.format(names=before, name=word), words) if words else ""
