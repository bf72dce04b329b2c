"""The matcher `schema`, and the JSON Schema that a mapping, a pydantic model or a dataclass stands for."""

import dataclasses
import enum
import functools
import json
import re
import sys
import types
import typing
from collections.abc import Mapping, Sequence, Set
from typing import Any

from proveout._sdk.matchers import Matcher, is_turn, refuse_command_result
from proveout._sdk.wire import wire_json
from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed
from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.schemas import read_json, validate, validate_text, validator_class
from proveout_common.matching.texts import normal_value
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.truncation import holds_gap

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", types.NoneType: "null"}


class Schema(Matcher):
    __slots__ = ("_model", "_schema")

    def __init__(self, shape: object) -> None:
        self._model: Any = shape if isinstance(shape, type) and hasattr(shape, "model_validate") else None
        self._schema = {} if self._model else json_schema(shape)
        shown = shape.__name__ if isinstance(shape, type) else preview(shape, 80)
        self._name = f"schema({shown})"
        self._expected = f"a value that fits {shown if isinstance(shape, type) else preview(shape)}"

    def _examine(self, value: Any) -> Finding:
        if not isinstance(value, str | Mapping | list):
            refuse_command_result(value, self)
            if is_turn(value):
                value = value.text if value.data is None else value.data
        if holds_gap(value):
            return TRUNCATED
        if self._model:
            return self._fit_model(value)
        dialect = _dialect(json.dumps(self._schema))
        if isinstance(value, str):
            return validate_text(value, self._schema, dialect)
        return validate(json.loads(wire_json(value)), self._schema, dialect)

    def _fit_model(self, value: object) -> Finding:
        try:
            if isinstance(value, str):
                self._model.model_validate_json(json.dumps(normal_value(read_json(value))))
            else:
                self._model.model_validate(normal_value(value))
        except ValueError as error:
            if not hasattr(error, "errors"):
                return failed(f"text that is not JSON ({error}): {preview(value)}")
            first = error.errors()[0]
            place = ".".join(["$", *map(str, first["loc"])])
            return failed(f"{excerpt(f'at {place}: ' + first['msg'], 0, 400)}: {preview(first['input'])}")
        return passed(preview(value))


def json_schema(shape: object) -> dict[str, Any]:
    """The valid JSON Schema that a mapping, a pydantic model or a dataclass stands for."""
    if isinstance(shape, type) and hasattr(shape, "model_json_schema"):
        # Pydantic takes a time with no zone, which the standard's formats do not.
        written = json.dumps(shape.model_json_schema())
        shape = json.loads(re.sub(r'("format": ")((?:date-)?time")', r"\1iso-\2", written))
    elif isinstance(shape, type) and dataclasses.is_dataclass(shape):
        shape = dataclass_schema(shape)
    if not isinstance(shape, Mapping):
        message = N_("A schema is a JSON Schema, a pydantic model or a dataclass, not {given}.")
        raise TypeError(message.format(given=preview(shape)))
    try:
        text = json.dumps(dict(shape), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(N_("This is not a valid JSON Schema: {problem}.").format(problem=error)) from None
    schema: dict[str, Any] = json.loads(text)
    if schema and "$schema" not in schema and schema.keys().isdisjoint(_dialect(text).VALIDATORS):
        problem = N_("{schema} has no keyword of JSON Schema, so every value would fit it.")
        advice = 'Describe an object as {"type": "object", "properties": {...}, "required": [...]}.'
        raise ValueError(sentences(problem.format(schema=preview(schema)), advice))
    _dialect(text)
    return schema


def refuse_own_validators(shape: object) -> None:
    """Raises TypeError for a pydantic model whose own code checks more than its JSON Schema says."""
    pending = [getattr(shape, "__pydantic_core_schema__", None)]
    while pending:
        if isinstance(part := pending.pop(), list | tuple):
            pending += part
        elif isinstance(part, dict):
            module = getattr(part.get("function"), "__module__", None) or "pydantic"
            if module.partition(".")[0] not in ("pydantic", "pydantic_core", *sys.stdlib_module_names):
                raise TypeError(
                    N_(
                        "output_matches() has only the model's JSON Schema, and cannot run its validators. "
                        "Write t.check(turn, schema(Model)), which runs them."
                    )
                )
            pending += (value for key, value in part.items() if key != "serialization")


@functools.lru_cache(maxsize=256)
def _dialect(schema_json: str) -> Any:
    """Checks a schema, and gives its validator's class. That is slow, and each case brings the same one."""
    return validator_class(json.loads(schema_json))


def dataclass_schema(shape: type) -> dict[str, Any]:
    """A dataclass's JSON Schema. Fields without a default are required, and other keys are allowed."""
    definitions: dict[type, dict[str, Any]] = {}
    root = _describe(shape, definitions)
    return root | {"$defs": {str(index): schema for index, schema in enumerate(definitions.values())}}


def _describe(annotation: Any, definitions: dict[type, dict[str, Any]]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if annotation in (Any, object):
        return {}
    if origin in _SCALARS:
        return {"type": _SCALARS[origin]}
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_describe(argument, definitions) for argument in arguments]}
    if isinstance(origin, type) and (schema := _describe_class(origin, arguments, definitions)):
        return schema
    raise TypeError(
        N_(
            "A field of type {kind} cannot be checked in a dataclass. Use a pydantic model or a JSON Schema."
        ).format(kind=repr(annotation))
    )


def _describe_class(
    origin: type, arguments: tuple[Any, ...], definitions: dict[type, dict[str, Any]]
) -> dict[str, Any] | None:
    if issubclass(origin, enum.Enum):
        return {"enum": [member.value for member in origin]}
    if dataclasses.is_dataclass(origin):
        return _reference(origin, definitions)
    if typing.is_typeddict(origin) or issubclass(origin, str | bytes):
        return None
    parts = [_describe(argument, definitions) for argument in arguments if argument is not ...]
    if issubclass(origin, Mapping):
        return {"type": "object", "additionalProperties": parts[-1] if parts else {}}
    if origin is tuple and parts and ... not in arguments:
        return {"type": "array", "prefixItems": parts, "minItems": len(parts), "maxItems": len(parts)}
    if issubclass(origin, Sequence | Set):
        return {"type": "array", "items": parts[0] if parts else {}}
    return None


def _reference(shape: Any, definitions: dict[type, dict[str, Any]]) -> dict[str, Any]:
    if shape not in definitions:
        # Entered before its fields are, since one of them may be of this very type.
        schema = definitions[shape] = {"type": "object"}
        known = {shape.__name__: shape}
        hints = typing.get_type_hints(shape, localns=known)
        fields = [field for field in dataclasses.fields(shape) if field.init]
        described: dict[str, Any] = {
            "properties": {field.name: _describe(hints[field.name], definitions) for field in fields},
            "required": [
                field.name
                for field in fields
                if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
            ],
        }
        schema.update(described)
    return {"$ref": f"#/$defs/{list(definitions).index(shape)}"}
