"""How a `Templated` text crosses the wire, so that whoever shows it can translate it.

A proto keeps its texts in English, and their templates in its field `templates`. A template belongs to the
text that it fills in to. So one that no longer fits is never shown, and a text without one stays English.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from proveout_common.text.i18n import PLACEHOLDER, Templated, rewritten, translated
from proveout_protos.model_pb2 import Diagnostic, Error, Template

_DEEPEST = 16
_MOST_PLACEHOLDERS = 100
# A template may name an argument several times, so nested ones could fill in to a text of any size.
_MOST_GROWTH = 8


class HasMessage(Protocol):
    """An Error, a Diagnostic or a Wait."""

    message: str

    @property
    def templates(self) -> Any: ...


def new_error(code: str, message: str, **fields: Any) -> Error:
    error = Error(code=code, **fields)
    set_message(error, message)
    return error


def new_warning(code: str, message: str, **fields: Any) -> Diagnostic:
    warning = Diagnostic(code=code, **fields)
    set_message(warning, message)
    return warning


def message_of(holder: HasMessage) -> str:
    """Its message, with the template. Use this to pass a message on, or to put it into another."""
    return with_template(holder.message, holder.templates)


def translated_message(holder: HasMessage) -> str:
    return translated(message_of(holder))


def set_message(holder: HasMessage, message: str) -> None:
    """Replaces its message and that message's template. The templates of an error's causes stay."""
    message = rewritten(message, _encodable)
    causes = [with_template(cause, holder.templates) for cause in getattr(holder, "causes", ())]
    holder.message = message
    del holder.templates[:]
    holder.templates.extend(templates_of(message, *causes))


def add_cause(error: Error, cause: str) -> None:
    error.causes.append(cause)
    error.templates.extend(templates_of(cause))


def templates_of(*texts: str) -> list[Template]:
    """For the field `templates` of a proto that holds these texts."""
    return [_to_wire(text, _DEEPEST) for text in texts if isinstance(text, Templated)]


def with_template(text: str, templates: Iterable[Template]) -> str:
    """The text as a `Templated`, if one of these is its template."""
    return next((found for found in map(_from_wire, templates) if found == text), text)


def rewrite_template(template: Template, rewrite: Callable[[str], str]) -> None:
    """Gives a template the change, such as masking, that its text is given. It is emptied if it cannot."""
    kept = templates_of(rewritten(_from_wire(template), rewrite))
    template.CopyFrom(kept[0] if kept else Template())


def _to_wire(text: Templated, depth: int) -> Template:
    template = Template(text=_encodable(text.template))
    for name, value in text.arguments.items():
        if isinstance(value, Templated) and depth > 1:
            template.arguments.add(name=name, template=_to_wire(value, depth - 1))
        else:
            template.arguments.add(name=name, text=_encodable(value))
    return template


def _from_wire(template: Template, depth: int = _DEEPEST) -> str:
    """Empty for one that is too deep or fills in to too much."""
    if not depth or template.text.count("{") > _MOST_PLACEHOLDERS:
        return ""
    arguments = {
        each.name: _from_wire(each.template, depth - 1) if each.HasField("template") else each.text
        for each in template.arguments
    }
    size = sum(len(arguments.get(name, "")) for name in PLACEHOLDER.findall(template.text))
    return Templated(template.text, arguments) if size <= _MOST_GROWTH * template.ByteSize() else ""


def _encodable(text: str) -> str:
    """The wire takes no lone surrogate."""
    return text.encode("utf-8", "replace").decode()
