"""`show --trace`: the agent's spans as a tree."""

from collections.abc import Sequence

from proveout._cli.show.attempt import spans_kept
from proveout._cli.show.page import Page
from proveout._cli.show.subject import Subject
from proveout._cli.show.waterfall import Bar, add_waterfall
from proveout._json.values import json_value
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Span

_MOST_AMONG_MANY = 20
# In a longer trace, only the calls that failed show their input and output.
_MOST_WITH_DETAILS = 40
_ROLES = {"turn": "active", "model": "reused", "tool": "warning"}


def add_trace(page: Page, subject: Subject) -> None:
    spans = subject.evidence.spans
    if not spans:
        page.heading(_("Trace"))
        page.say(
            _(
                "The agent sent no spans. It can export them to ctx.otlp_endpoint, "
                "or from a sandbox to OTEL_EXPORTER_OTLP_ENDPOINT."
            ),
            2,
        )
        return
    page.heading(_("Trace"), spans_kept(subject.evidence))
    has_details = len(spans) <= _MOST_WITH_DETAILS and not subject.is_one_of_many
    origin = min((span.start_unix_nano for span in spans if span.start_unix_nano), default=0)
    ordered = sorted(spans, key=lambda span: span.start_unix_nano)
    bars = [_bar(page, span, origin, has_details) for span in ordered]
    roots: list[Bar] = []
    for bar, parent in zip(bars, _parents(ordered), strict=True):
        (roots if parent is None else bars[parent].children).append(bar)
    if hidden := add_waterfall(page, roots, _MOST_AMONG_MANY if subject.is_one_of_many else None):
        page.left_out(_("{count} more").format(count=f"{hidden:,}"), subject.command("--trace"), 0)


def _parents(spans: Sequence[Span]) -> list[int | None]:
    """Positions. A span whose parent never came is a root, and so is the one that would close a circle."""
    positions = {(span.trace_id, span.span_id): at for at, span in enumerate(spans)}
    parents: list[int | None] = [None] * len(spans)
    for at, span in enumerate(spans):
        ancestor = parent = positions.get((span.trace_id, span.parent_id))
        while ancestor is not None and ancestor != at:
            ancestor = parents[ancestor]
        parents[at] = parent if ancestor is None else None
    return parents


def _bar(page: Page, span: Span, origin: int, has_details: bool) -> Bar:
    start = span.start_unix_nano or origin
    name = page.short(span.name, page.width * 2 // 5)
    bar = Bar(
        f"{page.mark('failed')} {name}" if span.failed else name,
        (start - origin) / 1e9,
        max(span.end_unix_nano - start, 0) / 1e9 if span.end_unix_nano else None,
        "failed" if span.failed else _ROLES.get(span.kind, "dim"),
        "  ".join(filter(None, _notes(span))),
    )
    if has_details or span.failed:
        parts = (_("input"), span.input), (_("output"), span.output)
        bar.details = [f"{label}  {page.short(text, page.width)}" for label, text in parts if text]
    return bar


def _notes(span: Span) -> list[str]:
    attributes = json_value(span.attributes_json)
    if not isinstance(attributes, dict):
        attributes = {}
    model = str(attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model") or "")
    read, written = (attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))
    tokens = ""
    if isinstance(read, int) and isinstance(written, int):
        tokens = _("{input} in, {output} out").format(input=f"{read:,}", output=f"{written:,}")
    kind = one_line(span.kind, 20) if span.kind != "other" else ""
    return [
        kind,
        "" if model in span.name else one_line(model, 60),
        tokens,
        one_line(str(attributes.get("error.type", "")), 60),
    ]
