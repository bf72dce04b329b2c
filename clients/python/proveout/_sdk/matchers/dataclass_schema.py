"""The JSON Schema of a dataclass, from its annotations."""

import dataclasses
import enum
import types
import typing
from collections.abc import Mapping, Sequence, Set
from typing import Any

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", types.NoneType: "null"}


def dataclass_schema(shape: type) -> dict[str, Any]:
    """Fields without a default are required. Other keys are allowed."""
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
        f"A field of type {annotation!r} cannot be checked in a dataclass. "
        "Use a pydantic model or a JSON Schema."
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
