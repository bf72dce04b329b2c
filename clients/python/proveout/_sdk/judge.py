"""Checks that a judge model scores."""

from collections.abc import Iterable, Mapping, Sequence

from proveout._sdk.check_arguments import some_text
from proveout._sdk.checks import CheckBook, CheckHandle
from proveout._sdk.matchers.matcher import text_of_turn
from proveout._sdk.matchers.values import is_number, refuse_awaitable
from proveout._sdk.session import Session
from proveout._sdk.transcripts import task_of, text_of_data
from proveout._sdk.turn import Turn, doubt_about
from proveout._sdk.wire import wire_text
from proveout_common.matching.findings import TRUNCATED
from proveout_common.matching.previews import preview
from proveout_common.text.truncation import has_gap
from proveout_protos.model_pb2 import Check, JudgeQuery


class JudgeChecks:
    """`t.judge`. Each check is judged after the eval ends, and passes at 0.5 unless told otherwise.

    `on` is what to grade: text, a turn, a session, `t`, or JSON data, which may hold those at any depth.
    The default is the last reply. With a reply, the judge gets its session so far, tool calls included.
    """

    __slots__ = ("_book", "_turns")

    def __init__(self, book: CheckBook, turns: Sequence[Turn]) -> None:
        """`turns` grows as the attempt goes on."""
        self._book = book
        self._turns = turns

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
        task, text, doubt = self._material(kind, on)
        subject = criteria[0] if len(criteria) == 1 else criteria
        check = Check(
            name=f"judge.{kind}({preview(subject, 80)})", expected=f"{expectation} {preview(subject)}"
        )
        if doubt:
            check.seen = doubt
        elif any(map(has_gap, [text, *criteria])):
            check.seen = TRUNCATED.seen
        else:
            check.seen = preview(text)
            check.judge.CopyFrom(
                JudgeQuery(
                    kind=kind, criteria=map(wire_text, criteria), text=wire_text(text), task=wire_text(task)
                )
            )
        return self._book.add(check)

    def _material(self, kind: str, on: object) -> tuple[str, str, str]:
        """The task, the text to grade, and why that text may not be all that the agent had to say."""
        turns = self._turns
        if on is ...:
            if not turns:
                raise ValueError(
                    f"t.judge.{kind}() has no reply to grade yet. Await t.send(...) first, or pass on=."
                )
            on = turns[-1]
        refuse_awaitable(on, "The value of on=")
        if isinstance(on, str):
            # A conversation is the task only of its own reply.
            on = next((turn for turn in reversed(turns) if on and text_of_turn(turn) == on), on)
        if isinstance(on, Turn):
            return task_of(on, turns), text_of_turn(on), doubt_about(on, turns)
        if isinstance(on, str):
            return "", on, doubt_about(on, turns)
        if not isinstance(on, Session | Mapping | list | tuple):
            raise TypeError(f"on= must be text, a turn, a session or JSON data, not {preview(on)}.")
        text, held = text_of_data(on, turns)
        doubts = [doubt_about(turn, turns) for turn in held] or [doubt_about(on, turns)]
        return "", text, next(filter(None, doubts), "")
