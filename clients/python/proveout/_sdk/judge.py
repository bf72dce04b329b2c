"""Checks that a judge model scores."""

import json
from collections.abc import Callable, Iterable, Mapping

from proveout._matchers.matcher import is_turn, text_of_turn
from proveout._matchers.values import is_number, refuse_awaitable
from proveout._sdk.check_arguments import some_text
from proveout._sdk.checks import CheckBook, CheckHandle
from proveout._sdk.wire import wire_json, wire_text
from proveout_common.matching.findings import TRUNCATED
from proveout_common.matching.previews import preview
from proveout_common.truncation import has_gap
from proveout_protos.model_pb2 import Check, JudgeQuery


class JudgeChecks:
    """`t.judge`. Each check is judged after the eval ends, and passes at 0.5 unless told otherwise.

    `on` is what to grade: text, a turn or JSON data. The default is the last reply so far.
    """

    __slots__ = ("_book", "_last_exchange")

    def __init__(self, book: CheckBook, last_exchange: Callable[[], tuple[str, str] | None]) -> None:
        self._book = book
        self._last_exchange = last_exchange

    def closed_qa(self, question: str, *, on: object = ...) -> CheckHandle:
        """The answer to a yes-or-no question about the text is yes."""
        return self._ask("closed_qa", [some_text(question, "The question")], "a yes to", on)

    def factuality(self, expected: str | float, *, on: object = ...) -> CheckHandle:
        """The text agrees with the facts of an expected answer."""
        answer = str(expected) if is_number(expected) else expected
        return self._ask("factuality", [some_text(answer, "The expected answer")], "agreement with", on)

    def summarizes(self, source: str, *, on: object = ...) -> CheckHandle:
        """The text is a faithful summary of a source."""
        return self._ask("summarizes", [some_text(source, "The source")], "a faithful summary of", on)

    def rubric(self, criteria: str | Iterable[str], *, on: object = ...) -> CheckHandle:
        """The text meets a criterion, or each of several."""
        if isinstance(criteria, Mapping) or not isinstance(criteria, Iterable):
            raise TypeError(f"A rubric is text or a list of texts, not {preview(criteria)}.")
        given = [criteria] if isinstance(criteria, str) else criteria
        listed = [some_text(criterion, "A criterion") for criterion in given]
        if not listed:
            raise ValueError("A rubric needs at least one criterion.")
        if isinstance(criteria, set | frozenset):
            listed.sort()
        return self._ask("rubric", listed, "text that meets", on)

    def _ask(self, kind: str, criteria: list[str], expectation: str, on: object) -> CheckHandle:
        task, text = self._exchange(kind, on)
        subject = criteria[0] if len(criteria) == 1 else criteria
        check = Check(
            name=f"judge.{kind}({preview(subject, 80)})", expected=f"{expectation} {preview(subject)}"
        )
        if any(map(has_gap, [text, *criteria])):
            check.seen = TRUNCATED.seen
        else:
            check.seen = preview(text)
            check.judge.CopyFrom(
                JudgeQuery(
                    kind=kind, criteria=map(wire_text, criteria), text=wire_text(text), task=wire_text(task)
                )
            )
        return self._book.add(check)

    def _exchange(self, kind: str, on: object) -> tuple[str, str]:
        last = self._last_exchange()
        if on is ...:
            if last is None:
                raise ValueError(
                    f"t.judge.{kind}() has no reply to grade yet. Await t.send(...) first, or pass on=."
                )
            return last
        refuse_awaitable(on, "The value of on=")
        if isinstance(on, str):
            text = on
        elif is_turn(on):
            return getattr(on, "message", ""), text_of_turn(on)
        elif isinstance(on, Mapping | list | tuple):
            text = json.dumps(json.loads(wire_json(on)), ensure_ascii=False, indent=2)
        else:
            raise TypeError(f"on= must be text, a turn or JSON data, not {preview(on)}.")
        # The last message is the task only of the reply to it.
        return (last[0] if last and last[1] == text else ""), text
