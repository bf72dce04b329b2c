"""How a `Templated` text crosses the wire, so that whoever shows it can translate it.

A proto keeps its texts in English, and their templates in its field `templates`. A template belongs to the
text that it fills in to. So one that no longer fits is never shown, and a text without one stays English.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from google.protobuf.message import Message

from proveout_common.text.i18n import PLACEHOLDER, Templated, changed_to, rewritten, translated
from proveout_protos.model_pb2 import Diagnostic, Error, Template

if TYPE_CHECKING:
    from proveout_protos.runner_pb2 import Wait

_DEEPEST = 16
_MOST_PLACEHOLDERS = 100
# A template may name an argument several times, so nested ones could fill in to a text of any size.
_MOST_GROWTH = 8

_Proto = TypeVar("_Proto", bound=Message)


def with_templates(kind: Callable[..., _Proto], **fields: Any) -> _Proto:
    """Makes a proto that has these fields, and the templates of those that are `Templated`."""
    return kind(**fields, templates=templates_of(*fields.values()))


def new_error(code: str, message: str, **fields: Any) -> Error:
    error = Error(code=code, **fields)
    set_message(error, message)
    return error


def new_warning(code: str, message: str, **fields: Any) -> Diagnostic:
    warning = Diagnostic(code=code, **fields)
    set_message(warning, message)
    return warning


def message_of(holder: "Error | Diagnostic | Wait") -> str:
    """A message with its template. Use this to pass it on, or to put it into another."""
    return with_template(holder.message, holder.templates)


def translated_message(holder: "Error | Diagnostic | Wait") -> str:
    return translated(message_of(holder))


def translated_text(holder: Any, text: str) -> str:
    """Any text of a proto that has `templates`, in the reader's language."""
    return translated(with_template(text, holder.templates))


def set_message(holder: Error | Diagnostic, message: str) -> None:
    set_text(holder, "message", message)


def set_text(holder: Any, field: str, text: str) -> None:
    """Sets a text of a proto that has `templates`. Those of texts that it no longer holds are dropped."""
    text = rewritten(text, _encodable)
    setattr(holder, field, text)
    if holder.templates:
        held = [value for _, value in holder.ListFields() if isinstance(value, str)]
        held += getattr(holder, "causes", ())
        kept = [old for old in map(_from_wire, holder.templates) if old in held and old != text]
        del holder.templates[:]
        holder.templates.extend(templates_of(*kept))
    holder.templates.extend(templates_of(text))


def add_text(holder: Any, field: str, *texts: str) -> None:
    """Adds to a repeated field of a proto that has `templates`."""
    getattr(holder, field).extend(texts)
    holder.templates.extend(templates_of(*texts))


def templates_of(*texts: object) -> list[Template]:
    """The templates of these texts, for the field `templates` of the proto that holds them."""
    return [_to_wire(text, _DEEPEST) for text in texts if isinstance(text, Templated)]


def with_template(text: str, templates: Iterable[Template]) -> str:
    """The text as a `Templated`, if one of these is its template."""
    return next((found for found in map(_from_wire, templates) if found == text), text)


def complete_template(error: Error) -> None:
    """Fills the argument that its message's template was sent without, from the message itself."""
    if len(error.templates) == 1 and not isinstance(message_of(error), Templated):
        set_message(error, changed_to(_from_wire(error.templates[0]), error.message))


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
    """The text that a template fills in to. Empty for one that is too deep or would be too long."""
    if not depth or template.text.count("{") > _MOST_PLACEHOLDERS:
        return ""
    arguments = {
        each.name: _from_wire(each.template, depth - 1) if each.HasField("template") else each.text
        for each in template.arguments
    }
    size = sum(len(arguments.get(name, "")) for name in PLACEHOLDER.findall(template.text))
    return Templated(template.text, arguments) if size <= _MOST_GROWTH * template.ByteSize() else ""


def _encodable(text: str) -> str:
    """The text with "?" for each lone surrogate, which the wire does not take."""
    return text.encode("utf-8", "replace").decode()
