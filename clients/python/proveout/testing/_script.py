"""What a script is made of, the requests that it answers, and how the step for a request is found."""

import json
import math
import re
import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import unquote

Api: TypeAlias = Literal["messages", "responses", "chat", "gemini", "converse", "embeddings"]

# The gateway names the sandbox, which tells apart attempts whose conversations begin alike.
_SENDER = "x-proveout-sandbox"
_MODEL_IN_PATH = re.compile(r"/(?:deployments|model)/([^/]+)/|/models/([^/:]+):")
_CONVERSATIONS = {"responses": "input", "embeddings": "input", "gemini": "contents"}


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """The usage of an answer. The first four do not overlap, and `reasoning` is a part of `output`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    def __post_init__(self) -> None:
        if not all(type(count) is int and count >= 0 for count in astuple(self)):
            raise ValueError(f"Tokens are counted in whole numbers from 0, unlike in {self}.")
        if self.reasoning > self.output:
            raise ValueError(f"`reasoning` is a part of `output`, so it cannot be more, as in {self}.")

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: count + getattr(other, name) for name, count in vars(self).items()})


@dataclass(frozen=True)
class ToolCall:
    """A call of one of the agent's tools. Without an `id`, it gets a new one each time it is served,
    except in Gemini's API, whose calls need none.

    Text as `arguments` is sent as it is: to a custom tool in Responses, such as Codex's apply_patch.
    """

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    _: KW_ONLY
    id: str = ""
    # Only Responses has these. Codex puts an MCP server's tools in "mcp__" and the server's name.
    namespace: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.id, str)):
            raise TypeError(
                f"A ToolCall's name and id are text, and the name is not empty, unlike in {self}."
            )
        if not isinstance(self.arguments, Mapping | str):
            raise TypeError(f"A ToolCall's arguments are a mapping or text, not {self.arguments!r}.")
        arguments_text(self)


@dataclass(frozen=True)
class Say:
    """An answer of the model, which begins after `delay` seconds.

    With `drop`, the connection breaks midway, before any tool call is whole.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""
    usage: Tokens = Tokens(input=100, output=20)
    delay: float = 0.0
    drop: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) and isinstance(self.thinking, str)):
            raise TypeError("The text and the thinking of Say must be text. Calls go in tool_calls=[...].")
        calls = self.tool_calls
        if not (isinstance(calls, Sequence) and all(isinstance(call, ToolCall) for call in calls)):
            raise TypeError(f"The tool_calls of Say must be a list of ToolCall, not {calls!r}.")
        if not isinstance(self.usage, Tokens):
            raise TypeError(f"The usage of Say must be Tokens(...), not {self.usage!r}.")
        _check_delay(self.delay)


@dataclass(frozen=True)
class HttpError:
    """A refusal, as the API that was called words one. It is served `times` in a row, or always if None."""

    status: int
    message: str = ""
    _: KW_ONLY
    code: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    times: int | None = 1
    delay: float = 0.0

    def __post_init__(self) -> None:
        if type(self.status) is not int or not 300 <= self.status <= 599:
            raise ValueError(f"An HttpError's status is from 300 to 599, not {self.status!r}.")
        if self.times is not None and (type(self.times) is not int or self.times < 1):
            raise ValueError(f"An HttpError's times is a whole number from 1, or None, not {self.times!r}.")
        if not isinstance(self.headers, Mapping):
            raise TypeError(f"An HttpError's headers are a mapping, not {self.headers!r}.")
        _check_delay(self.delay)


def _check_delay(delay: float) -> None:
    if not (isinstance(delay, int | float) and 0 <= delay < math.inf):
        raise ValueError(f"A delay is a number of seconds from 0, not {delay!r}.")


def arguments_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments))


class _Entry(NamedTuple):
    """One part of a conversation."""

    kind: Literal["user", "assistant", "call", "result"]
    text: str = ""
    call_id: str = ""
    # What marks a call whose id may be missing, or of the client's own making.
    trace: str = ""


@dataclass(kw_only=True)
class ModelRequest:
    """What a client asked for, read the same way in each API, and what it was given."""

    api: Api
    path: str
    # With names in lower case.
    headers: Mapping[str, str] = field(repr=False)
    body: Mapping[str, Any] = field(repr=False)
    # The index of the step that answered. None if it was refused before the script, or the script was over.
    step: int | None = None
    # What was served, with the ids of its tool calls. None until that is settled.
    answer: Say | HttpError | None = None
    # By time.monotonic().
    arrived: float = field(default_factory=time.monotonic, repr=False, compare=False)

    @property
    def model(self) -> str:
        named = _MODEL_IN_PATH.search(self.path.partition("?")[0])
        return unquote(named[1] or named[2]) if named else str(self.body.get("model", ""))

    @property
    def streamed(self) -> bool:
        path = self.path.partition("?")[0]
        return bool(self.body.get("stream")) or path.endswith((":streamGenerateContent", "/converse-stream"))

    @property
    def prompt(self) -> str:
        """The text of the user's last message."""
        return next((entry.text for entry in reversed(_conversation(self)) if entry.kind == "user"), "")

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        holder = _object(self.body.get("toolConfig")) if self.api == "converse" else self.body
        return [name for tool in _objects(holder.get("tools")) for name in _tool_names(tool)]

    @property
    def tool_results(self) -> dict[str, str]:
        """The text of each result in the conversation, by its call's id or else name, oldest first."""
        return {entry.call_id: entry.text for entry in _conversation(self) if entry.kind == "result"}


Step: TypeAlias = str | Say | HttpError | Callable[[ModelRequest], str | Say | HttpError]


def _tool_names(tool: dict[str, Any]) -> list[str]:
    inner = tool.get("function") or tool.get("toolSpec") or tool
    declared = _objects(tool.get("functionDeclarations") or tool.get("function_declarations") or [inner])
    # Gemini's own tools are named by their only key.
    return [str(each.get("name") or each.get("type") or next(iter(each), "")) for each in declared]


def _conversation(request: ModelRequest) -> list[_Entry]:
    items = request.body.get(_CONVERSATIONS.get(request.api, "messages"))
    if isinstance(items, str):
        return [_Entry("user", items)]
    read = _part_entries if request.api in ("gemini", "converse") else _entries
    return [entry for item in _objects(items) for entry in read(item)]


def _part_entries(item: dict[str, Any]) -> Iterator[_Entry]:
    """The entries of a message in Gemini's API or Converse, where a part is known by its key."""
    parts = [part for part in _objects(item.get("parts") or item.get("content")) if not part.get("thought")]
    is_answer = item.get("role") in ("model", "assistant")
    if is_answer:
        # A client may keep a streamed answer in its pieces.
        yield _Entry("assistant", "".join(_text([part]) for part in parts))
    for part in parts:
        if call := _object(part.get("functionCall") or part.get("function_call")):
            name = str(call.get("name"))
            yield _Entry("call", call_id=str(call.get("id") or name), trace=f"call of {name}")
        elif call := _object(part.get("toolUse")):
            yield _Entry("call", call_id=str(call.get("toolUseId")))
        elif result := _object(part.get("functionResponse") or part.get("function_response")):
            yield _Entry(
                "result", json.dumps(result.get("response")), str(result.get("id") or result.get("name"))
            )
        elif result := _object(part.get("toolResult")):
            blocks = _objects(result.get("content"))
            texts = (json.dumps(block["json"]) if "json" in block else _text([block]) for block in blocks)
            yield _Entry("result", "\n".join(texts), str(result.get("toolUseId")))
    if not is_answer and (text := _text(parts)):
        yield _Entry("user", text)


def _entries(item: dict[str, Any]) -> Iterator[_Entry]:
    role, kind, content = item.get("role"), str(item.get("type")), item.get("content")
    if kind.endswith("_call_output"):
        yield _Entry("result", _text(item.get("output")), str(item.get("call_id")))
    elif kind.endswith("_call"):
        yield _Entry("call", call_id=str(item.get("call_id")))
    elif role == "tool":
        yield _Entry("result", _text(content), str(item.get("tool_call_id")))
    elif role == "assistant":
        yield _Entry("assistant", _text(content))
        uses = [block for block in _objects(content) if block.get("type") == "tool_use"]
        for call in (*uses, *_objects(item.get("tool_calls"))):
            yield _Entry("call", call_id=str(call.get("id")))
    elif role == "user":
        for block in _objects(content):
            if block.get("type") == "tool_result":
                yield _Entry("result", _text(block.get("content")), str(block.get("tool_use_id")))
        if text := _text(content):
            yield _Entry("user", text)


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in _objects(content) if isinstance(block.get("text"), str))


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


class Script:
    """Finds the step that answers a request.

    A client sends its whole conversation each time, so its place in the script is read from the answers
    in it that this script gave. Only a step that fails leaves no such trace, and those are counted.
    """

    def __init__(self, steps: Sequence[Step] | Callable[[ModelRequest], str | Say | HttpError]) -> None:
        if not callable(steps) and (isinstance(steps, str) or not isinstance(steps, Sequence)):
            raise TypeError(f"A script is a list of steps, or a function of the request, not {steps!r}.")
        self._repeats = callable(steps)
        self._steps = [steps] if callable(steps) else [s if callable(s) else _as_answer(s) for s in steps]
        self._lock = threading.Lock()
        # The steps that each text, call id and response id came from.
        self._origins: defaultdict[str, set[int]] = defaultdict(set)
        self._failures: Counter[Hashable] = Counter()

    def answer(self, request: ModelRequest, response_id: str) -> Say | HttpError:
        """Answers a request, and sets its `step`. Raises what a function of the script raises."""
        with self._lock:
            index = self._next_index(request)
        if index >= len(self._steps):
            message = f"The script is over: this conversation has had all of its {len(self._steps)} steps."
            return HttpError(400, message, code="script_over")
        request.step, step = index, self._steps[index]
        answer = _as_answer(step(request)) if callable(step) else step
        if isinstance(answer, HttpError):
            return answer
        calls = list(answer.tool_calls)
        if request.api == "gemini":
            traces = [f"call of {call.name}" for call in calls]
        else:
            prefix = {"messages": "toolu", "converse": "tooluse"}.get(request.api, "call")
            calls = [replace(call, id=call.id or f"{prefix}_{secrets.token_hex(12)}") for call in calls]
            traces = [call.id for call in calls]
        if not answer.drop:
            with self._lock:
                for trace in (response_id, *(traces or [answer.text.strip()])):
                    self._origins[trace].add(index)
        return replace(answer, tool_calls=calls)

    def _next_index(self, request: ModelRequest) -> int:
        if self._repeats:
            return 0
        entries = _conversation(request)
        previous = str(request.body.get("previous_response_id"))
        index = 0
        for trace in (previous, *_traces(_joined(entries) if request.api == "gemini" else entries)):
            index = min((step + 1 for step in self._origins.get(trace, ()) if step >= index), default=index)
        # Some agents put the time in their prompt, so the words count only where no sender is named.
        opening = next((entry.text for entry in entries if entry.kind == "user"), "")
        calls = tuple(entry.call_id for entry in entries if entry.kind == "call")
        place = (request.headers.get(_SENDER) or opening, previous, calls, index)
        failed = float(self._failures[place])
        while index < len(self._steps) and (times := _times_failing(self._steps[index])):
            if failed < times:
                self._failures[place] += 1
                return index
            failed, index = failed - times, index + 1
        del self._failures[place]
        return index


def _joined(entries: Sequence[_Entry]) -> list[_Entry]:
    """With each answer in one entry, since Gemini's SDK keeps every chunk of a stream as a message."""
    joined: list[_Entry] = []
    for entry in entries:
        before = joined[-1].kind if joined else None
        if entry.kind == before == "assistant":
            joined[-1] = _Entry("assistant", joined[-1].text + entry.text)
        elif (before, entry.kind) != ("call", "assistant"):
            joined.append(entry)
    return joined


def _traces(entries: Sequence[_Entry]) -> list[str]:
    """What marks each answer in a conversation: the id of its first call or, if it made none, its text."""
    traces: list[str] = []
    before = None
    for entry in entries:
        if entry.kind == "assistant":
            traces.append(entry.text.strip())
        elif entry.kind == "call" and before != "call":
            if before == "assistant":
                traces.pop()
            traces.append(entry.trace or entry.call_id)
        before = entry.kind
    return traces


def _times_failing(step: Step) -> float:
    """How many times in a row the step fails."""
    if isinstance(step, HttpError):
        return step.times or math.inf
    return 1 if isinstance(step, Say) and step.drop else 0


def _as_answer(step: object) -> Say | HttpError:
    if isinstance(step, str):
        return Say(step)
    if isinstance(step, Say | HttpError):
        return step
    raise TypeError(f"A step is text, a Say, an HttpError or a function that returns one, not {step!r}.")
