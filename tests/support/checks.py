"""Makes checks as an eval does, and scores them as the runner does, with no process between them."""

import json

from proveout._sdk.checks import CheckBook
from proveout._sdk.evidence_checks import EvidenceChecks, SandboxChecks
from proveout._sdk.reply import to_proto
from proveout_protos import model_pb2
from proveout_protos.model_pb2 import Attempt, Check, Evidence, SourceLine
from proveout_runner.checks.queries import answer_queries
from proveout_runner.checks.verdict import give_verdict

HERE = SourceLine(file="evals/basic.py", line=7)


class Checker(EvidenceChecks, SandboxChecks):
    def __init__(self, **scope):
        self.sent = {}
        self._book = self.book = CheckBook(self._receive, lambda: HERE)
        self._scope = scope

    def _receive(self, check):
        self.sent[check.index] = Check.FromString(check.SerializeToString())

    def judged(self, blobs=None, **evidence):
        """The one check that was made, with its outcome."""
        recorded = Evidence(checks=self.sent.values(), **evidence)
        answer_queries(recorded, blobs or {})
        give_verdict(Attempt(), recorded, strict=False, skipped=False)
        (check,) = recorded.checks
        return check


def outcome(check):
    return model_pb2.CheckOutcome.Name(check.outcome).removeprefix("CHECK_OUTCOME_").lower()


def checked(value, matcher):
    checker = Checker()
    checker.book.value(value, matcher)
    return checker.judged()


def asked(make, *turns, scope=None, **evidence):
    checker = Checker(**(scope or {}))
    make(checker)
    for index, each in enumerate(turns):
        each.index = index
    return checker.judged(turns=turns, **evidence)


def turn(*events, text="", data=None, status="completed", reports=True, session=0, **reply):
    return model_pb2.Turn(
        session=session,
        reply=model_pb2.Reply(
            text=text,
            data_json="" if data is None else json.dumps(data),
            events=map(to_proto, events),
            reports_events=reports,
            status=f"TURN_STATUS_{status.upper()}",
            **reply,
        ),
    )


def call(name, input=None, id=""):
    return {"type": "action.called", "name": name, "input": input, "call_id": id}


def result(status="completed", id="", name=""):
    return {"type": "action.result", "status": status, "call_id": id, "name": name}
