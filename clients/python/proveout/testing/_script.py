"""Finds the step that answers a request.

A client sends its whole conversation each time, so its place in the script is read from the answers
in it that this script gave. Only a step that fails leaves no such trace, and those are counted.
"""

import math
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from proveout.testing._requests import Entry, ModelRequest, conversation
from proveout.testing._steps import HttpError, Say, Step

# The gateway names the sandbox, which tells apart attempts whose conversations begin alike.
_SENDER = "x-proveout-sandbox"


class Script:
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
        """Sets the request's step. Raises what a function of the script raises."""
        with self._lock:
            index = self._next_index(request)
        if index >= len(self._steps):
            message = f"The script is over: this conversation has had all of its {len(self._steps)} steps."
            return HttpError(400, message, code="script_over")
        request.step, step = index, self._steps[index]
        answer = _as_answer(step(request)) if callable(step) else step
        if isinstance(answer, HttpError):
            return answer
        prefix = "toolu" if request.api == "messages" else "call"
        calls = [
            replace(call, id=call.id or f"{prefix}_{secrets.token_hex(12)}") for call in answer.tool_calls
        ]
        if not answer.drop:
            with self._lock:
                for trace in (response_id, *([call.id for call in calls] or [answer.text.strip()])):
                    self._origins[trace].add(index)
        return replace(answer, tool_calls=calls)

    def _next_index(self, request: ModelRequest) -> int:
        if self._repeats:
            return 0
        entries = conversation(request)
        previous = str(request.body.get("previous_response_id"))
        index = 0
        for trace in (previous, *_traces(entries)):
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


def _traces(entries: Sequence[Entry]) -> list[str]:
    """One for each answer: the id of its first call or, if it made none, its text."""
    traces: list[str] = []
    before = None
    for entry in entries:
        if entry.kind == "assistant":
            traces.append(entry.text.strip())
        elif entry.kind == "call" and before != "call":
            if before == "assistant":
                traces.pop()
            traces.append(entry.call_id)
        before = entry.kind
    return traces


def _times_failing(step: Step) -> float:
    if isinstance(step, HttpError):
        return step.times or math.inf
    return 1 if isinstance(step, Say) and step.drop else 0


def _as_answer(step: object) -> Say | HttpError:
    if isinstance(step, str):
        return Say(step)
    if isinstance(step, Say | HttpError):
        return step
    raise TypeError(f"A step is text, a Say, an HttpError or a function that returns one, not {step!r}.")
