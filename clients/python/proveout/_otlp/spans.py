"""Attempts as spans, named by OpenTelemetry's GenAI conventions where those have a name."""

import hashlib
from collections.abc import Iterable, Mapping

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from proveout._json.values import Line
from proveout._sdk.wire import wire_text
from proveout_common.host.version import VERSION

# Keeps a batch under the 4 MiB that collectors take by default.
_LONGEST_TEXT = 2000
_LARGEST_INT = 2**63 - 1


def span_of(attempt: Line) -> Span:
    """The root of a trace of its own. Its ids come from the attempt, so sending it twice makes one trace."""
    digest = hashlib.sha256(f"{attempt['run']} {attempt['locator']}".encode()).digest()
    start = int(attempt["started_at"] * 1e9)
    end = start + int((attempt["duration"] or 0) * 1e9)
    span = Span(
        trace_id=digest[:16],
        span_id=digest[16:24],
        name=attempt["eval"],
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=start,
        end_time_unix_nano=end,
        attributes=_attributes(_facts(attempt)),
    )
    # A failed attempt is about the agent. Only one that errored went wrong as an operation.
    if attempt["error"] and attempt["verdict"] == "errored":
        span.status.code = Status.STATUS_CODE_ERROR
        span.status.message = attempt["error"]["message"][:_LONGEST_TEXT]
    for result in _results(attempt):
        span.events.add(time_unix_nano=end, name="gen_ai.evaluation.result", attributes=_attributes(result))
    return span


def export_request(spans: Iterable[Span], resource: Mapping[str, str]) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(_attributes(resource))
    scoped = group.scope_spans.add(spans=spans)
    scoped.scope.name, scoped.scope.version = "proveout", VERSION
    return request


def _facts(attempt: Line) -> dict[str, object]:
    usage, error = attempt["usage"], attempt["error"] or {}
    inputs = [usage[name] for name in ("input", "cache_read", "cache_write") if usage[name] is not None]
    own = ("experiment", "eval", "attempt", "locator", "run", "verdict", "reused", "score", "skip_reason")
    return {
        **{f"proveout.{name}": attempt[name] for name in (*own, "cost", "cost_is_partial", "judge_cost")},
        **{f"proveout.scores.{name}": value for name, value in attempt["scores"].items()},
        "proveout.error.phase": error.get("phase"),
        "error.type": error.get("code"),
        "gen_ai.agent.version": attempt["agent_version"],
        "gen_ai.request.model": attempt["model"],
        # The conventions count cached tokens among the input.
        "gen_ai.usage.input_tokens": sum(inputs) if inputs else None,
        "gen_ai.usage.cache_read.input_tokens": usage["cache_read"],
        "gen_ai.usage.cache_creation.input_tokens": usage["cache_write"],
        "gen_ai.usage.output_tokens": usage["output"],
    }


def _results(attempt: Line) -> Iterable[dict[str, object]]:
    check = attempt["failed_check"]
    yield {
        "gen_ai.evaluation.name": "verdict",
        "gen_ai.evaluation.score.label": attempt["verdict"],
        "gen_ai.evaluation.score.value": {"passed": 1.0, "failed": 0.0}.get(attempt["verdict"]),
        "gen_ai.evaluation.explanation": check
        and f"{check['name']}: expected {check['expected']}; seen {check['seen']}",
    }
    for name, value in (("score", attempt["score"]), *attempt["scores"].items()):
        if value is not None:
            yield {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}


def _attributes(values: Mapping[str, object]) -> list[KeyValue]:
    """What is unknown is left out."""
    return [
        KeyValue(key=wire_text(key), value=_any(value)) for key, value in values.items() if value is not None
    ]


def _any(value: object) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int):
        return AnyValue(int_value=min(value, _LARGEST_INT))
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(string_value=wire_text(str(value)[:_LONGEST_TEXT]))
