"""An attempt as JSON. To add a field, add it here.

`attempt_line` is what `run --json`, `show --json`, exports, reporters and `Client` all give for an attempt.
`attempt_detail` adds its evidence. Nothing that was stored is shortened. CSV takes only the fields that
`_cli/export.py` lists.
"""

from collections.abc import Iterable, Mapping

from proveout._json.values import (
    Line,
    error_object,
    finite,
    json_value,
    known,
    recalled_object,
    source_object,
)
from proveout_common.matching.findings import threshold_of
from proveout_common.results.owners import OWNER_NAMES, owner_of
from proveout_protos import model_pb2 as model

VERDICT_NAMES: Mapping[int, str] = {
    model.VERDICT_PASSED: "passed",
    model.VERDICT_FAILED: "failed",
    model.VERDICT_ERRORED: "errored",
    model.VERDICT_SKIPPED: "skipped",
}

_BUCKETS = ("input", "cache_read", "cache_write", "output", "reasoning", "requests")


def attempt_line(attempt: model.Attempt) -> Line:
    """An attempt without its evidence. A run makes one for every attempt, so this has to be quick."""
    has = attempt.HasField
    usage: Line = dict.fromkeys(_BUCKETS)
    if has("usage"):
        usage.update((field.name, value) for field, value in attempt.usage.ListFields())
    scores, cost = attempt.scores, finite(attempt.cost) if has("cost") else None
    return {
        "type": "attempt",
        "experiment": attempt.experiment,
        "eval": attempt.eval,
        "attempt": attempt.number,
        "locator": attempt.locator,
        "verdict": VERDICT_NAMES.get(attempt.verdict),
        "reused": attempt.reused,
        "duration": finite(attempt.duration),
        # A sum over lines must not count the agent's turns twice.
        "cost": 0.0 if attempt.regraded_from else cost,
        "cost_is_partial": attempt.cost_is_partial and not attempt.regraded_from,
        "judge_cost": finite(attempt.judge_cost) if has("judge_cost") else None,
        "judge_cost_is_partial": attempt.judge_cost_is_partial,
        "error": error_object(attempt.error, OWNER_NAMES[owner_of(attempt.error)]) if has("error") else None,
        "usage": usage,
        "limit_reached": attempt.limit_reached or None,
        "failed_check": _failed_check(attempt.failed_check) if has("failed_check") else None,
        "skip_reason": attempt.skip_reason or None,
        "score": finite(attempt.score) if has("score") else None,
        "scores": {name: finite(scores[name]) for name in sorted(scores)} if scores else {},
        "model": attempt.model or None,
        "agent_version": attempt.agent_version or None,
        "run": attempt.run,
        "started_at": attempt.started_at,
        "kept_sandbox": attempt.kept_sandbox or None,
        "regraded_from": attempt.regraded_from or None,
        "previous_verdict": VERDICT_NAMES.get(attempt.previous_verdict),
        "redraws": attempt.redraws,
        "recalled": recalled_object(attempt),
        "servers": list(attempt.servers),
        "original_cost": cost if attempt.regraded_from else None,
        "accepted": [
            {"change": one.change, "was": one.was or None, "now": one.now or None, "at": one.at}
            for one in attempt.accepted
        ],
        **({"probe": attempt.probe} if attempt.probe else {}),
    }


def attempt_detail(attempt: model.Attempt, evidence: model.Evidence) -> Line:
    """An attempt with its evidence, as `show @LOCATOR --json` writes it."""
    detail = attempt_line(attempt)
    if attempt.HasField("error"):
        detail["error"]["traceback"] = attempt.error.traceback or None
    diff = evidence.diff
    return detail | {
        "checks": [_check(check) for check in evidence.checks],
        "turns": [_turn(turn, diff) for turn in evidence.turns],
        "requests": [_request(request) for request in evidence.requests.requests],
        "commands": [command_object(command) for command in evidence.commands],
        "timing": [{"name": p.name, "start": p.start, "duration": p.duration} for p in evidence.timing],
        "spans": [_span(span) for span in evidence.spans],
        "spans_received": evidence.spans_received,
        "files": _files(diff.files),
        "files_unavailable": diff.unavailable or None,
        "log": list(evidence.log),
        "warnings": [warning_line(warning) for warning in evidence.warnings],
    }


def warning_line(warning: model.Diagnostic) -> Line:
    return {
        "type": "warning",
        "code": warning.code,
        "message": warning.message,
        "key": warning.key or warning.code,
        "source": source_object(warning.source),
    }


def outcome_name(check: model.Check) -> str | None:
    return _word(model.CheckOutcome.Name(check.outcome))


def status_name(turn: model.Turn) -> str | None:
    return _word(model.TurnStatus.Name(turn.reply.status))


def change_name(file: model.FileChange) -> str | None:
    return _word(model.ChangeKind.Name(file.change))


def _word(constant: str) -> str | None:
    word = constant.rpartition("_")[2].lower()
    return None if word == "unspecified" else word


def _failed_check(check: model.Check) -> Line:
    return {
        "name": check.name,
        "groups": list(check.groups),
        "expected": check.expected,
        "seen": check.seen,
        "score": known(check, "score"),
        "source": source_object(check.source),
    }


def _check(check: model.Check) -> Line:
    query = check.evidence
    return {
        "name": check.name,
        "outcome": outcome_name(check),
        "score": known(check, "score"),
        "threshold": finite(threshold_of(check)),
        "expected": check.expected or None,
        "seen": check.seen or None,
        "source": source_object(check.source),
        "groups": list(check.groups),
        "soft": check.soft,
        "optional": check.optional,
        "points": known(check, "points") if check.HasField("points") else 1.0,
        "measurement": check.measurement,
        "session": query.session if query.HasField("session") else None,
        "turn": query.turn if query.HasField("turn") else None,
        "judge": _judge(check, check.judgement) if check.HasField("judge") else None,
    }


def _judge(check: model.Check, judgement: model.Judgement) -> Line:
    return {
        "kind": check.judge.kind,
        "criteria": list(check.judge.criteria),
        "text": check.judge.text,
        "model": judgement.model or None,
        "reasoning": judgement.reasoning or None,
        "usage": _usage(judgement.usage),
        "cost": known(judgement, "cost"),
        "cost_is_partial": judgement.cost_is_partial,
        "cached": judgement.cached,
    }


def _turn(turn: model.Turn, diff: model.Diff) -> Line:
    reply, seen = turn.reply, turn.reply.observed
    # A turn that changed very many files has several entries.
    changes = [changes for changes in diff.turns if changes.turn == turn.index]
    return {
        "index": turn.index,
        "session": turn.session,
        "message": turn.message,
        "sent_files": list(turn.files),
        "responds_to": turn.responds_to if turn.HasField("responds_to") else None,
        "status": status_name(turn),
        "text": reply.text,
        "data": json_value(reply.data_json),
        "events": [_event(event) for event in reply.events],
        "reports_events": reply.reports_events,
        "from_spans": list(reply.from_spans),
        "observed": {"tools": list(seen.tools), "doubt": seen.doubt or None}
        if reply.HasField("observed")
        else None,
        "limit_reached": reply.limit_reached or None,
        "usage": _usage(reply.usage),
        "cost": known(reply, "cost"),
        "cost_is_partial": reply.cost_is_partial,
        "model": reply.model or None,
        "files": _files(file for part in changes for file in part.files) if changes else None,
        "retries": list(turn.retries),
        "source": source_object(turn.source),
        "start": turn.start,
        "duration": turn.duration,
    }


def _request(request: model.RecordedRequest) -> Line:
    return {
        "turn": request.turn,
        "api": request.api,
        "url": request.url,
        "model": request.model or None,
        "status": request.status or None,
        "error": error_object(request.error) if request.HasField("error") else None,
        "usage": _usage(request.usage),
        "cost": known(request, "cost"),
        "recalled": request.recalled,
        "start": request.start,
        "duration": request.duration,
        "waited": request.waited,
    }


def _event(event: model.Event) -> Line:
    names = ("role", "text", "name", "canonical", "call_id", "status")
    return {
        "type": event.type,
        **{name: getattr(event, name) or None for name in names},
        "input": json_value(event.input_json),
        "output": json_value(event.output_json),
    }


def command_object(command: model.Command) -> Line:
    return {
        "argv": list(command.argv),
        "cwd": command.cwd or None,
        "exit_code": command.exit_code if command.HasField("exit_code") else None,
        "stdout": command.stdout,
        "stderr": command.stderr,
        "timed_out": command.timed_out,
        "truncated": command.truncated,
        "phase": command.phase or None,
        "turn": command.turn if command.HasField("turn") else None,
        "verifier": command.verifier or None,
        "source": source_object(command.source),
        "start": command.start,
        "duration": command.duration,
    }


def _span(span: model.Span) -> Line:
    return {
        "name": span.name,
        "kind": span.kind or None,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_id": span.parent_id or None,
        "started_at": span.start_unix_nano / 1e9,
        "duration": max(span.end_unix_nano - span.start_unix_nano, 0) / 1e9 if span.end_unix_nano else None,
        "failed": span.failed,
        "attributes": json_value(span.attributes_json) or {},
        "call_id": span.call_id or None,
        "input": span.input or None,
        "output": span.output or None,
    }


def _files(files: Iterable[model.FileChange]) -> list[Line]:
    return [
        {
            "path": file.path,
            "change": change_name(file),
            "mode": f"{file.mode:06o}" if file.mode else None,
            "size": file.size if file.sha256 else None,
            "sha256": file.sha256 or None,
        }
        for file in files
    ]


def _usage(usage: model.Usage) -> Line:
    return {field.name: known(usage, field.name) for field in usage.DESCRIPTOR.fields}
