"""Rows from YAML, with values as they were typed.

It builds values from the parser's events, since PyYAML's own builder reads `no` as false, lets a repeated key
win silently, and has no limit on depth or on what aliases expand to.
"""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from proveout._formats.cases.rows import DEEPEST, LARGEST_FILE, TOO_DEEP, CasesError, Numbered, list_name
from proveout._project.text import pasted_mistake
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import start_of

# A value weighs this much plus its text, so aliases can expand to about four million values.
_VALUE_WEIGHT = 64

_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]+)?(e[-+][0-9]+)?")
_STANDARD = "tag:yaml.org,2002:"
_TAGS: dict[str, Callable[[str], object]] = {
    "!": str,
    f"{_STANDARD}str": str,
    f"{_STANDARD}timestamp": str,
    f"{_STANDARD}int": int,
    f"{_STANDARD}float": float,
    f"{_STANDARD}binary": base64.b64decode,
    f"{_STANDARD}null": lambda _: None,
    f"{_STANDARD}bool": lambda text: {"true": True, "false": False}[text.lower()],
}


@dataclass(slots=True)
class _Node:
    value: Any
    line: int
    weight: int = _VALUE_WEIGHT
    depth: int = 0
    # Kept near the top only, where the list of cases can be.
    children: dict[Any, "_Node"] = field(default_factory=dict)


def read_yaml(text: str) -> Iterator[Numbered]:
    """The rows of a list of mappings, of one document for each, or of a mapping that holds the list."""
    try:
        events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        documents = [node for node in _Builder(iter(events)).documents() if node.value is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        if error.problem == "exceeded maximum nesting depth":
            raise CasesError(TOO_DEEP, line) from None
        began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        problem = f"{error.problem}{began}"
        # A key with no plain space after it is read as text, and only the next key is refused.
        for at in (line, line - 1):
            if pasted := pasted_mistake(text, at, quotes=False):
                raise CasesError(pasted, at) from None
        raise CasesError(N_("This is not valid YAML: {problem}.").format(problem=problem), line) from None
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else 0
        raise CasesError(
            "YAML allows a control character only as an escape in double quotes.", line
        ) from None
    if len(documents) == 1 and isinstance(documents[0].value, dict):
        documents = [documents[0].children[list_name(documents[0].value, documents[0].line)]]
    for document in documents:
        if isinstance(document.value, list):
            for number, row in enumerate(document.value):
                yield document.children.get(number, document).line, row
        else:
            yield document.line, document.value


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._expanded = 0

    def documents(self) -> Iterator[_Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, level: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(str(event.anchor), line)
            if level + node.depth > DEEPEST + 1:
                raise CasesError(TOO_DEEP, line)
            return node
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event, line), line, _VALUE_WEIGHT + len(event.value))
        elif level > DEEPEST:
            raise CasesError(TOO_DEEP, line)
        elif event.tag not in (None, "!", f"{_STANDARD}seq", f"{_STANDARD}map"):
            raise _unknown_tag(event.tag, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, level)
        else:
            node = self._mapping(line, level)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int) -> _Node:
        if (node := self._anchors.get(anchor)) is None:
            message = N_("No finished value has the anchor &{anchor}. If this is text, quote it.")
            raise CasesError(message.format(anchor=anchor), line)
        self._expanded += node.weight
        if self._expanded > LARGEST_FILE:
            message = N_("Aliases expand to more than {limit} MiB, which is the limit.")
            raise CasesError(message.format(limit=LARGEST_FILE >> 20), line)
        return _Node(node.value, line, node.weight, node.depth, node.children)

    def _sequence(self, line: int, level: int) -> _Node:
        node = _Node([], line, depth=1)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            node.value.append(self._child(node, len(node.value), event, level))
        return node

    def _mapping(self, line: int, level: int) -> _Node:
        node = _Node({}, line, depth=1)
        sources: list[dict[str, Any]] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            here = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise CasesError("A key must be text. If this is text that starts with {, quote it.", here)
            key = event.value
            node.weight += self._node(event, level).weight
            if key in node.value:
                message = N_("A mapping has the key {key} twice. Remove or rename one.")
                raise CasesError(message.format(key=repr(start_of(key, 80))), here)
            value = self._child(node, key, next(self._events), level)
            if key != "<<" or event.style:
                node.value[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise CasesError(N_("Only mappings can be merged with <<."), here)
                sources.append(source)
        if merged := {key: value for source in reversed(sources) for key, value in source.items()}:
            node.children = {key: _Node(value, line) for key, value in merged.items()} | node.children
            node.value = merged | node.value
        return node

    def _child(self, parent: _Node, key: object, event: Any, level: int) -> Any:
        child = self._node(event, level + 1)
        parent.weight += child.weight
        parent.depth = max(parent.depth, child.depth + 1)
        if level == 0 or (level == 1 and isinstance(key, int)):
            parent.children[key] = child
        return child.value


def _scalar(event: Any, line: int) -> object:
    text: str = event.value
    if event.tag is not None:
        if event.tag not in _TAGS:
            raise _unknown_tag(event.tag, line)
        try:
            return _TAGS[event.tag](text)
        except (ValueError, KeyError):
            message = N_("The value {value} does not fit its tag.")
            raise CasesError(message.format(value=repr(start_of(text, 80))), line) from None
    if event.style:
        return text
    if match := _NUMBER.fullmatch(text):
        # A number only if nothing is lost: 007 and 1.10 are not 7 and 1.1.
        number = float(text) if match[1] or match[2] else int(text)
        return number if repr(number).replace(".0e", "e") == text.replace(".0e", "e") else text
    return _WORDS.get(text, text)


def _unknown_tag(tag: str, line: int) -> CasesError:
    message = N_("The tag {tag} is not read. If this is text, quote it.")
    return CasesError(message.format(tag=tag.replace(_STANDARD, "!!")), line)
