"""Checks on the last turn's data, or else its text."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from proveout_common.matching.equality import compare, compare_text
from proveout_common.matching.findings import TRUNCATED, Finding, unavailable
from proveout_common.matching.previews import preview
from proveout_common.matching.schemas import read_json, validate, validate_text, validator_class
from proveout_common.matching.texts import find, normal
from proveout_common.text.truncation import holds_gap
from proveout_protos.checks_pb2 import OutputEquals, OutputMatches
from proveout_protos.model_pb2 import Reply
from proveout_runner.checks.arguments import Allowance, Pattern, read_value
from proveout_runner.checks.scope import Answer, Scope, has_ended, never_ended


def output_equals(scope: Scope, query: OutputEquals) -> Answer:
    expected = read_value("value", query.value_json)
    return preview(expected), _of_last_reply(scope, lambda reply: _equals(reply, expected))


def output_matches(scope: Scope, query: OutputMatches) -> Answer:
    if not (query.schema_json or query.pattern):
        raise ValueError("it takes either a schema or a pattern")
    if query.pattern:
        pattern = Pattern(normal(query.pattern), scope.allowance)
        return f"output that matches {pattern}", _of_last_reply(
            scope, lambda reply: find(_text(reply), pattern)
        )
    schema = read_value("schema", query.schema_json)
    if not isinstance(schema, dict):
        raise ValueError("the argument schema must be an object")
    finding = _of_last_reply(scope, lambda reply: _fits(reply, schema, scope.allowance))
    return f"output that fits {preview(schema)}", finding


def _of_last_reply(scope: Scope, examine: Callable[[Reply], Finding]) -> Finding:
    last = scope.turns[-1]
    return examine(last.reply) if has_ended(last) else unavailable(never_ended(last))


def _output(reply: Reply) -> Any:
    return json.loads(reply.data_json) if reply.data_json else reply.text


def _text(reply: Reply) -> str:
    output = _output(reply)
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def _equals(reply: Reply, expected: object) -> Finding:
    return compare(_output(reply), expected) if reply.data_json else compare_text(reply.text, expected)


def _fits(reply: Reply, schema: dict[str, Any], allowance: Allowance) -> Finding:
    output = _output(reply)
    if holds_gap(output):
        return TRUNCATED
    dialect = validator_class(schema)
    tame = _without_key_patterns(schema, dialect, set(_keys(_as_json(output))), allowance)
    check = validate if reply.data_json else validate_text
    return check(output, tame, _time_limited(dialect, allowance))


def _time_limited(dialect: Any, allowance: Allowance) -> Any:
    """The validator, with the allowance checked at each keyword and inside each pattern."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, source: str, instance: object, schema: object) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not Pattern(source, allowance).matches(instance):
            yield ValidationError(f"{instance!r} does not match {source!r}")

    def limited(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def apply(*arguments: object) -> Any:
            allowance.left()
            return keyword(*arguments)

        return apply

    keywords = {name: limited(keyword) for name, keyword in dialect.VALIDATORS.items()}
    extend: Callable[..., Any] = validators.extend
    return extend(dialect, keywords | {"pattern": pattern})


class _KeyList(str):
    """A pattern that lists the keys that the user's pattern matches, and is shown as the user's."""

    source: str

    def __repr__(self) -> str:
        return repr(self.source)


def _without_key_patterns(schema: dict[str, Any], dialect: Any, keys: set[str], allowance: Allowance) -> Any:
    """The schema, with each pattern of patternProperties replaced by a list of the keys that it matches.

    Several keywords of jsonschema would run those patterns with no time limit.
    """
    from referencing.jsonschema import specification_with

    specification = specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    tame = copy.deepcopy(schema)
    pending: list[Any] = [tame]
    while pending:
        part = pending.pop()
        if not isinstance(part, dict):
            continue
        pending.extend(specification.subresources_of(part))
        # It would bring back the stock validator.
        part.pop("$schema", None)
        for number, source in enumerate(list(part.get("patternProperties", ()))):
            matching = filter(Pattern(source, allowance).matches, sorted(keys))
            listed = _KeyList(rf"(?#{number})\A(?:{'|'.join(['(?!)', *map(re.escape, matching)])})\Z")
            listed.source = source
            part["patternProperties"][listed] = part["patternProperties"].pop(source)
    return tame


def _as_json(output: object) -> object:
    try:
        return read_json(output) if isinstance(output, str) else output
    except ValueError:
        return output


def _keys(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield from map(normal, item)
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)
