"""Keeps the translations in step with the source. CONTRIBUTING.md describes the work.

update [AREA...]   rewrite the catalogues from the source, then check and compile them
check [AREA...]    list each message that is missing, fuzzy, stale or has other placeholders,
                   and each place where a service's message loses its template
compile            build the one file that is loaded, from all catalogues
unlisted           print the sentences in the source that have no translation yet
"""

import ast
import io
import os
import re
import string
import sys
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from babel.messages.catalog import Catalog, Message
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

ROOT = Path(__file__).resolve().parent.parent
LANGUAGE = "zh_Hans"
FOLDER = f"services/common/proveout_common/text/locale/{LANGUAGE}"

# A source file belongs to the first area that has a start of its path.
_SDK = "clients/python/proveout"
AREAS = {
    "show": (f"{_SDK}/_cli/show/",),
    "compare": (f"{_SDK}/_cli/compare/", f"{_SDK}/_cli/export.py", f"{_SDK}/_cli/runs/"),
    "viewer": (f"{_SDK}/_cli/view/", "services/runner/proveout_runner/viewer/"),
    "cli": (f"{_SDK}/_cli/", "services/common/proveout_common/text/display.py"),
    "runner": (_SDK, "services/"),
}
# The messages of this area are said in English, and travel with their templates to whoever translates them.
_SERVICE_AREA = "runner"

# How many of each function's arguments are literal text.
_KEYWORDS = {"_": 1, "gettext": 1, "N_": 1, "ngettext": 2, "pgettext": 2}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The functions that return a message with its template, and the methods that return it without.
_MAKERS = ("N_", "joined", "message_of", "rewritten", "sentences", "with_template")
_EDITS = ("strip", "rstrip", "lstrip", "removeprefix", "removesuffix", "replace", "lower", "capitalize")
# The functions that take a message to pass it on, and how the names of errors and warnings end.
_TAKERS = ("AttemptError", "Fault", "format", "new_error", "new_warning", "sentences", "set_message")
_HAVE_MESSAGES = ("error", "failure", "warning", "cause", "outage")
# The other protos that have `templates`, and their texts.
_PROTOS = ("Check", "Diff", "Judgement", "ProbeResult", "ProviderStatus")
_FIELDS = ("about", "detail", "remedy", "seen", "unavailable")
_PLACEHOLDER = re.compile(r"\{\w*\}")
_PLAIN_PLACEHOLDER = re.compile(r"\{\w+\}")
_PERCENT = re.compile(r"%(?:\(\w+\))?[sr]\b")
_SENTENCE = re.compile(r"(?![A-Z]{3,} )[A-Z`].* .*[.?]", re.DOTALL)
_SENTENCE_GAP = re.compile(r"(?<=[.?])(?: |(?=\{\}))|^(?:\{\})? (?=[A-Z`])")
# The same catalogues compile to the same bytes.
_NO_DATE = datetime.fromtimestamp(0, UTC)
_HEADER = f"""msgid ""
msgstr ""
"Language: {LANGUAGE}\\n"
"Content-Type: text/plain; charset=utf-8\\n"
"Plural-Forms: nplurals=1; plural=0;\\n"

"""


def update(area: str, root: Path = ROOT, others: Sequence[Catalog] = ()) -> None:
    """Rewrites an area's catalogue from the source, sorted, so that moving code leaves it as it is.

    It keeps each translation, and borrows one from `others`. That of a reworded message is fuzzy.
    """
    old = _read(area, root)
    wanted, _ = _extract(area, root)
    known = {_key(m): m for catalogue in (*others, old) for m in catalogue if m.id and _text(m)}
    gone = {_key(m)[1]: m for m in old if m.id and _text(m) and m.id not in {each.id for each in wanted}}
    for message in wanted:
        source = known.get(_key(message)) or _nearest(_key(message)[1], gone)
        if message.id and source:
            message.string = (_text(source),) if message.pluralizable else _text(source)
            message.user_comments = source.user_comments
            if source.fuzzy or source.id != message.id:
                message.flags.add("fuzzy")
        message.flags &= {"fuzzy"}
    body = io.BytesIO()
    write_po(body, wanted, width=0, no_location=True, omit_header=True, sort_output=True)
    _replace(root / FOLDER / f"{area}.po", (_HEADER.encode() + body.getvalue()).rstrip() + b"\n")


def problems(area: str, root: Path = ROOT) -> list[str]:
    wanted, found = _extract(area, root)
    stored = {_key(message): message for message in _read(area, root) if message.id}
    others = [(other, _read(other, root)) for other in AREAS if other != area]
    for message in filter(lambda message: message.id, wanted):
        english = _key(message)[1]
        own = stored.pop(_key(message), None)
        if own is None or own.id != message.id or not _text(own):
            found.append(f"missing: {english!r}")
        elif own.fuzzy:
            found.append(f"fuzzy: {english!r}")
        elif not _fits(own):
            found.append(f"other placeholders: {english!r} has {_text(own)!r}")
        else:
            for other, catalogue in others:
                twin = catalogue.get(english, own.context)
                if twin and _text(twin) not in ("", _text(own)):
                    found.append(
                        f"differs from {other}.po: {english!r} is {_text(own)!r} and {_text(twin)!r}"
                    )
    return found + [f"stale: {english!r}" for _, english in stored]


def compile_messages(root: Path = ROOT) -> None:
    """Leaves out a translation that could raise when it is filled in, so that English is shown."""
    merged = Catalog(locale=LANGUAGE, fuzzy=False, creation_date=_NO_DATE, revision_date=_NO_DATE)
    for area in AREAS:
        for message in _read(area, root):
            if message.id and _text(message) and not message.fuzzy and _fits(message):
                merged[message.id] = message
    content = io.BytesIO()
    write_mo(content, merged)
    _replace(root / FOLDER / "LC_MESSAGES" / "proveout.mo", content.getvalue())


def unlisted(root: Path = ROOT) -> list[str]:
    listed = set()
    for message in (message for area in AREAS for message in _read(area, root)):
        listed |= set(map(_shape, [message.id] if isinstance(message.id, str) else message.id))
    return sorted(
        text
        for text in _literals(root) - listed
        if not listed.issuperset(filter(_SENTENCE.fullmatch, _SENTENCE_GAP.split(text)))
    )


def dropped(root: Path = ROOT) -> list[str]:
    """The places where a service's message loses its template, and would so be shown in English."""
    return [
        f"{path.relative_to(root)}:{line}: {mistake}"
        for path in _sources(_SERVICE_AREA, root)
        if path.suffix == ".py" and path.name not in ("i18n.py", "templates.py")
        for line, mistake in sorted(set(_Flow(ast.parse(path.read_text("utf-8"))).mistakes()))
    ]


class _Flow:
    """Follows messages through one module: into variables, out of functions and into their parameters."""

    def __init__(self, module: ast.Module) -> None:
        functions = [node for node in ast.walk(module) if isinstance(node, _FUNCTIONS)]
        self._functions = {function.name: function for function in functions}
        # The function that each node is in, or "" for the module's own level.
        self._scopes = dict.fromkeys(ast.walk(module), "")
        self._scopes |= {node: function.name for function in functions for node in ast.walk(function)}
        # Each variable that holds a message, with its scope. "return" is a function's result.
        self._holders: set[tuple[str, str]] = set()
        while found := {each for node in self._scopes for each in self._receivers(node)} - self._holders:
            self._holders |= found

    def mistakes(self) -> Iterator[tuple[int, str]]:
        for node in self._scopes:
            match node:
                case ast.FormattedValue(value) if self._is_message(value):
                    yield node.lineno, "an f-string drops a template: use + or joined()"
                case ast.Subscript(value, ast.Slice()) if self._is_message(value):
                    yield node.lineno, "a slice drops a template: use rewritten()"
                case ast.Call(ast.Attribute(value, method)) if method in _EDITS and self._is_message(value):
                    yield node.lineno, f"{method}() drops a template: use rewritten()"
                case ast.Call(ast.Attribute(ast.Constant(), "join"), [texts]) if self._is_message(texts):
                    yield node.lineno, "join() drops a template: use joined()"
                case ast.Call(function, _, named) if _makes_a_bare_message(function):
                    if any(each.arg == "message" for each in named):
                        yield node.lineno, "this drops a template: use new_error() or new_warning()"
                case ast.Call(function, _, named) if _name(function) in _PROTOS:
                    if any(each.arg in _FIELDS and self._is_message(each.value) for each in named):
                        yield node.lineno, "this drops a template: use with_templates()"
                case ast.Call(function, given, named) if _name(function) in _TAKERS:
                    if any(map(_is_message_field, [*given, *(each.value for each in named)])):
                        yield node.lineno, "a proto's text comes without its template: use message_of()"
                case ast.Attribute(ctx=ast.Store()) if _is_message_field(node):
                    yield node.lineno, "this leaves the old template: use set_message()"
                case ast.Assign([ast.Attribute(_, field)], value) if field in _FIELDS and self._is_message(
                    value
                ):
                    yield node.lineno, "this drops a template: use set_text()"

    def _receivers(self, node: ast.AST) -> Iterator[tuple[str, str]]:
        match node:
            case ast.Assign([target], value) | ast.AugAssign(target, _, value) | ast.NamedExpr(target, value):
                if isinstance(target, ast.Name) and self._is_message(value):
                    yield self._scopes[node], target.id
            case ast.Return(value) if self._is_message(value):
                yield self._scopes[node], "return"
            case ast.Call(called, given) if function := self._functions.get(_name(called)):
                names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
                pairs = zip(names, given, strict=False)
                yield from ((function.name, name) for name, value in pairs if self._is_message(value))

    def _is_message(self, node: ast.AST | None) -> bool:
        match node:
            case ast.Name(name):
                return not self._holders.isdisjoint({(self._scopes[node], name), ("", name)})
            case ast.Call(ast.Attribute(value, "format")) | ast.Await(value):
                return self._is_message(value)
            case ast.Call(called):
                return _name(called) in _MAKERS or (_name(called), "return") in self._holders
            case ast.BinOp(one, _, other) | ast.IfExp(_, one, other):
                return self._is_message(one) or self._is_message(other)
            case ast.BoolOp(_, parts) | ast.List(parts) | ast.Tuple(parts):
                return any(map(self._is_message, parts))
        return False


def _makes_a_bare_message(function: ast.expr) -> bool:
    return (
        _name(function) in ("Error", "Diagnostic")
        or _name(getattr(function, "value", function)) == "warnings"
    )


def _is_message_field(node: ast.AST) -> bool:
    return _name(node) == "message" and _name(getattr(node, "value", node)).endswith(_HAVE_MESSAGES)


def _name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _extract(area: str, root: Path) -> tuple[Catalog, list[str]]:
    """The messages that an area's source has, in order, and what is wrong with how it marks them."""
    catalogue, mistakes = Catalog(locale=LANGUAGE), []
    for path in _sources(area, root):
        for line, keyword, texts in _marked(path):
            place = f"{path.relative_to(root)}:{line}"
            if None in texts:
                mistakes.append(f"{place}: {keyword}() is given an f-string, which cannot be translated")
            elif area == _SERVICE_AREA and keyword != "N_":
                mistakes.append(f"{place}: a service speaks English, so write N_(), not {keyword}()")
            elif area == _SERVICE_AREA and "{" in _PLAIN_PLACEHOLDER.sub("", str(texts[0])):
                mistakes.append(f"{place}: a template takes only plain placeholders, such as {{name}}")
            elif keyword == "pgettext":
                catalogue.add(str(texts[1]), context=texts[0])
            elif keyword == "ngettext":
                catalogue.add((str(texts[0]), str(texts[1])))
            else:
                catalogue.add(str(texts[0]))
    return catalogue, mistakes


def _sources(area: str, root: Path) -> Iterator[Path]:
    found = [path for top in (_SDK, "services") for path in (root / top).rglob("*")]
    for path in sorted(path for path in found if path.suffix in (".py", ".html")):
        name = path.relative_to(root).as_posix()
        if area == next(each for each, starts in AREAS.items() if name.startswith(starts)):
            yield path


def _marked(path: Path) -> Iterator[tuple[int, str, list[str | None]]]:
    """Each call that marks a message: its line, its function and its texts, with None for an f-string."""
    if path.suffix == ".html":
        yield from _marked_in_template(path)
        return
    source = path.read_text("utf-8")
    # Babel's own extractor does not see into an f-string's fields on every Python.
    nodes = ast.walk(ast.parse(source, str(path))) if "_(" in source or "gettext(" in source else ()
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
        keyword = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        given = call.args[: _KEYWORDS.get(keyword, 0)]
        if given and all(isinstance(each, ast.Constant | ast.JoinedStr) for each in given):
            yield call.lineno, keyword, [getattr(each, "value", None) for each in given]


def _marked_in_template(path: Path) -> Iterator[tuple[int, str, list[str | None]]]:
    from jinja2.ext import babel_extract

    options = {"silent": "false", "extensions": "jinja2.ext.do,jinja2.ext.loopcontrols"}
    with open(path, "rb") as file:
        for line, keyword, given, _ in babel_extract(file, list(_KEYWORDS), [], options):
            texts = list(given if isinstance(given, tuple) else [given])[: _KEYWORDS[keyword]]
            if None not in texts:
                yield line, keyword, texts


def _literals(root: Path) -> set[str]:
    """The shape of every string in the source, docstrings aside."""
    found = set()
    for path in (path for area in AREAS for path in _sources(area, root)):
        nodes: list[ast.AST] = [ast.parse(path.read_text("utf-8"))] if path.suffix == ".py" else []
        while nodes:
            match node := nodes.pop():
                case ast.Expr(value=ast.Constant()):
                    pass
                case ast.Constant(value=str(text)):
                    found.add(_shape(text))
                case ast.JoinedStr(values=parts):
                    found.add("".join(str(p.value) if isinstance(p, ast.Constant) else "{}" for p in parts))
                    nodes += [part for part in parts if isinstance(part, ast.FormattedValue)]
                case _:
                    nodes += ast.iter_child_nodes(node)
    return found


def _shape(template: str) -> str:
    return _PLACEHOLDER.sub("{}", template)


def _fits(message: Message) -> bool:
    """Whether the translation has the placeholders of the English, whose singular may lack the number."""
    english = message.id if isinstance(message.id, str) else " ".join(message.id)
    try:
        return _placeholders(_text(message)) == _placeholders(english)
    except ValueError:
        return False


def _placeholders(text: str) -> set[tuple[str | None, ...]]:
    fields = {tuple(field) for _, *field in string.Formatter().parse(text) if field[0] is not None}
    return fields | {(each,) for each in _PERCENT.findall(text)}


def _nearest(english: str, gone: dict[str, Message]) -> Message | None:
    import difflib

    return next((gone[near] for near in difflib.get_close_matches(english, gone, 1, 0.8)), None)


def _key(message: Message) -> tuple[str | None, str]:
    return message.context, message.id if isinstance(message.id, str) else message.id[0]


def _text(message: Message) -> str:
    return (message.string if isinstance(message.string, str | None) else message.string[0]) or ""


def _read(area: str, root: Path) -> Catalog:
    path = root / FOLDER / f"{area}.po"
    return read_po(io.BytesIO(path.read_bytes() if path.exists() else b""), LANGUAGE, abort_invalid=True)


def _replace(path: Path, content: bytes) -> None:
    """In one step, since a running command may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)


def _report(areas: Collection[str]) -> int:
    lines = [f"{area}.po: {problem}" for area in areas for problem in problems(area)]
    lines += dropped() if _SERVICE_AREA in areas else []
    print("\n".join(lines) or "Every message is translated.")
    return 1 if lines else 0


def main(words: list[str]) -> int:
    match words:
        case ["update" | "check" as action, *areas] if set(areas) <= set(AREAS):
            if action == "update":
                # All are read first, so that a message which has moved to another area finds its translation.
                before = [_read(area, ROOT) for area in AREAS]
                for area in areas or AREAS:
                    update(area, ROOT, before)
                compile_messages()
            return _report(areas or AREAS)
        case ["compile"]:
            compile_messages()
        case ["unlisted"]:
            print("\n".join(text.replace("\n", "\\n") for text in unlisted()))
        case _:
            print(f"{__doc__}\nAREA is one of: {', '.join(AREAS)}.", file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
