"""Reads a reply as JSON, and validates against a JSON Schema. Nothing is ever fetched."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from proveout_common.matching.findings import Finding, failed, passed, unavailable
from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.texts import normal_value
from proveout_common.text.i18n import N_

_FENCE = re.compile(r"(`{3,}|~{3,})[ \t]*(?:json[5c]?\b)?", re.IGNORECASE)
# These say how a text is used, and any text fits them.
_HINTS = ("binary", "password", "path")


def read_json(text: str) -> Any:
    """The value of a JSON text, which may be in a code fence. Raises ValueError."""
    try:
        return json.loads(_unfenced(text.lstrip("\ufeff").strip()), parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def validator_class(schema: Mapping[str, Any]) -> Any:
    """The validator for the schema's dialect. Raises ValueError if the schema is not valid."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError(N_("This is not a valid JSON Schema: $schema must be text."))
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(dict(schema))
    except SchemaError as error:
        raise ValueError(f"This is not a valid JSON Schema: at {error.json_path}: {error.message}") from None
    return dialect


def validate(value: object, schema: Mapping[str, Any], dialect: Any) -> Finding:
    """Checks a value against a schema, with the `dialect` from `validator_class`."""
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = _Formats()
    try:
        validator = dialect(normal_value(schema), registry=Registry(), format_checker=formats)
        error = best_match(islice(validator.iter_errors(normal_value(value)), 20))
    except Unresolvable as missing:
        return unavailable(f"the schema refers to {preview(missing.ref)}, which is not inside it")
    except RecursionError:
        return unavailable("the schema refers to itself without end, or the value is nested too deeply")
    if error is None and formats.unknown:
        reason = N_("the schema's format {format} cannot be checked; use a pattern in its place")
        return unavailable(reason.format(format=preview(formats.unknown)))
    if error is None:
        return passed(preview(value))
    message = excerpt(error.message.replace(repr(error.instance), preview(error.instance, 120), 1), 0, 400)
    return failed(f"at {excerpt(error.json_path, 0, 200)}: {message}" if error.absolute_path else message)


def validate_text(text: str, schema: Mapping[str, Any], dialect: Any) -> Finding:
    """Checks a text against a schema. It is read as JSON, unless the schema asks for a string."""
    if _asks_for_string(schema):
        return validate(text, schema, dialect)
    try:
        value = read_json(text)
    except ValueError as error:
        plain = validate(text, schema, dialect) if _may_take_string(schema) else None
        return plain or failed(f"text that is not JSON ({error}): {preview(text)}")
    return validate(value, schema, dialect)


class _Formats:
    """Checks the keyword `format` alike in every dialect, and notes one that it cannot check."""

    def __init__(self) -> None:
        self.unknown = ""

    def check(self, instance: object, format: str) -> None:
        checker = _format_checker()
        if isinstance(instance, str) and format not in checker.checkers and format not in _HINTS:
            self.unknown = format
        checker.check(instance, format)


@functools.cache
def _format_checker() -> Any:
    from jsonschema import Draft202012Validator, FormatChecker

    stock, checker = Draft202012Validator.FORMAT_CHECKER, FormatChecker(())
    checker.checkers.update(stock.checkers)

    def add(format: str, fits: Callable[[str], object]) -> None:
        checker.checks(format)(lambda text: not isinstance(text, str) or bool(fits(text)))

    # The stock check takes any text with an @ in it.
    for format in ("email", "idn-email"):
        add(format, re.compile(r'(?:[^\s@"<>(),;:]+|"[^"\n]*")@[^\s@"<>(),;]+').fullmatch)
    add("iso-time", lambda text: stock.conforms(text, "time") or stock.conforms(text + "Z", "time"))
    add("iso-date-time", lambda text: any(stock.conforms(text + zone, "date-time") for zone in ("", "Z")))
    for version in "1345678":
        add(f"uuid{version}", lambda text, v=version: stock.conforms(text, "uuid") and text[14] == v)  # type: ignore[misc]
    return checker


def _unfenced(text: str) -> str:
    fence = _FENCE.match(text)
    if not fence or not text.endswith(fence[1], fence.end()):
        return text
    body = text[fence.end() :].rstrip(fence[1][0])
    label, _, rest = body.partition("\n")
    return rest if rest.strip() and not label.lstrip().startswith(("{", "[")) else body


def _asks_for_string(schema: Mapping[str, Any]) -> bool:
    return schema.get("type") in ("string", ["string"])


def _may_take_string(schema: Mapping[str, Any]) -> bool:
    """Whether a schema allows a string on purpose. One that merely lacks a type was meant for JSON."""
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return (
        "string" in schema.get("type", ())
        or any(keyword in schema for keyword in ("enum", "const", "pattern"))
        or any(isinstance(branch, Mapping) and _may_take_string(branch) for branch in branches)
    )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
