"""A turn as the parts that a person reads: each call has its result beside it."""

import json
import re
import shlex
from collections.abc import Sequence

from proveout_common.results.steps import Step, steps_of
from proveout_protos.model_pb2 import Event, Turn

_LONGEST_GIST = 160
_EMPHASIS = re.compile(r"(```|`|\*\*)((?<=```)[^`]{1,20000}|[^`*\n]{1,300})\1")


def parts_of(turns: Sequence[Turn]) -> list[tuple[Turn, list[Step]]]:
    """Each turn with its messages, notes and calls. A result whose call is missing stands in for it."""
    return [(turn, _parts(turn, steps)) for turn, steps in zip(turns, steps_of(turns), strict=True)]


def _parts(turn: Turn, steps: Sequence[Step]) -> list[Step]:
    parts = [Step(Event(type="message", role="user", text=turn.message))]
    for at, step in enumerate(steps):
        is_echo = at == 0 and step.event.role == "user" and step.event.text == turn.message
        if not (step.call or is_echo):
            parts.append(Step(step.event, step.event) if step.is_result else step)
    said = [part.event.text for part in parts if part.event.type == "message" and part.event.role != "user"]
    reply = turn.reply.text
    if reply.strip() and reply not in said and "".join(reply.split()) != "".join("".join(said).split()):
        parts.append(Step(Event(type="message", role="assistant", text=reply)))
    return parts


def emphasised(text: str) -> list[tuple[str, str]]:
    """A message as (style, text), for Markdown's bold and code. Checks saw the marks, so they stay."""
    pieces, end = [], 0
    for found in _EMPHASIS.finditer(text):
        mark, style = ("mark", found[1]), "bold" if found[1] == "**" else "mono"
        pieces += [("", text[end : found.start()]), mark, (style, found[2]), mark]
        end = found.end()
    return [*pieces, ("", text[end:])]


def typed(argv: Sequence[str]) -> str:
    """A command as one would type it."""
    return argv[2] if len(argv) == 3 and list(argv[:2]) == ["sh", "-c"] else shlex.join(argv)


def readable(json_text: str) -> str:
    """JSON laid out for reading. A string is shown as its text, or laid out too if it holds JSON."""
    try:
        value = json.loads(json_text)
        if isinstance(value, str):
            return readable(value) if value.startswith(("{", "[")) else value
        return json.dumps(value, ensure_ascii=False, indent=2)
    except (ValueError, RecursionError):
        return json_text


def fields_of(json_text: str) -> list[tuple[str, str]]:
    """An object's fields, with texts as they are, so that a script or a file keeps its lines."""
    try:
        value = json.loads(json_text)
        if isinstance(value, dict):
            return [
                (name, field if isinstance(field, str) else readable(json.dumps(field)))
                for name, field in value.items()
            ]
    except (ValueError, RecursionError):
        pass
    return [("", readable(json_text))] if json_text else []


def gist(json_text: str) -> str:
    """The values on one short line."""
    return " ".join(", ".join(text[:1000] for _, text in fields_of(json_text)).split())[:_LONGEST_GIST]
