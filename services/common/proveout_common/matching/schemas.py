"""Validation against a JSON Schema. Nothing is ever fetched."""

import json
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from proveout_common.matching.findings import Finding, failed, passed, unavailable
from proveout_common.matching.previews import excerpt, preview

_FENCE = re.compile(r"```[A-Za-z]*\s*\n(.*)\n\s*```", re.DOTALL)


def read_json(text: str) -> Any:
    """The value of a JSON text, which may be in a code fence. Raises ValueError."""
    fenced = _FENCE.fullmatch(text.strip())
    try:
        return json.loads(fenced[1] if fenced else text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def validator_class(schema: Mapping[str, Any]) -> Any:
    """The validator for the schema's dialect. Raises ValueError if the schema is not valid."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("This is not a valid JSON Schema: $schema must be text.")
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(dict(schema))
    except SchemaError as error:
        raise ValueError(f"This is not a valid JSON Schema: at {error.json_path}: {error.message}") from None
    return dialect


def validate(value: object, schema: Mapping[str, Any], dialect: Any) -> Finding:
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(islice(dialect(schema, registry=Registry()).iter_errors(value), 20))
    except Unresolvable as missing:
        return unavailable(f"the schema refers to {preview(missing.ref)}, which is not inside it")
    except RecursionError:
        return unavailable("the schema refers to itself without end, or the value is nested too deeply")
    if error is None:
        return passed(preview(value))
    message = excerpt(error.message.replace(repr(error.instance), preview(error.instance, 120), 1), 0, 400)
    return failed(f"at {excerpt(error.json_path, 0, 200)}: {message}" if error.absolute_path else message)


def validate_text(text: str, schema: Mapping[str, Any], dialect: Any) -> Finding:
    """Text is read as JSON, unless the schema asks for a string."""
    if _asks_for_string(schema):
        return validate(text, schema, dialect)
    try:
        value = read_json(text)
    except ValueError as error:
        plain = validate(text, schema, dialect) if _may_take_string(schema) else None
        return plain or failed(f"text that is not JSON ({error}): {preview(text)}")
    return validate(value, schema, dialect)


def _asks_for_string(schema: Mapping[str, Any]) -> bool:
    return schema.get("type") in ("string", ["string"])


def _may_take_string(schema: Mapping[str, Any]) -> bool:
    """A schema that merely lacks a type takes any string, but its author meant JSON."""
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return (
        "string" in schema.get("type", ())
        or any(keyword in schema for keyword in ("enum", "const", "pattern"))
        or any(isinstance(branch, Mapping) and _may_take_string(branch) for branch in branches)
    )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
