"""Works out the views of an attempt that a reader asked for. views.proto says what each holds."""

from collections import defaultdict
from collections.abc import Callable

from proveout_common.matching.findings import check_urgency
from proveout_protos.model_pb2 import Attempt, Evidence, SourceLine
from proveout_protos.views_pb2 import Mark, MarkedSource, ViewRequest, Views
from proveout_runner.evidence.patch import parsed_patch
from proveout_runner.evidence.timeline import timeline_of
from proveout_runner.evidence.transcript import transcript_of


def views_of(
    attempt: Attempt, evidence: Evidence, wanted: ViewRequest, read_blob: Callable[[str], bytes]
) -> Views:
    """It reads only the blobs that the wanted views need. Reading blocks, so call it in a thread."""
    digest = evidence.diff.patch_sha256
    patch = read_blob(digest) if wanted.patch and digest else b""
    return Views(
        transcript=transcript_of(evidence) if wanted.transcript else None,
        source=_marked_source(attempt, evidence, read_blob) if wanted.source else None,
        timeline=timeline_of(evidence) if wanted.timeline else None,
        patch=parsed_patch(patch, evidence.diff, wanted) if wanted.patch else None,
    )


def _marked_source(attempt: Attempt, evidence: Evidence, read_blob: Callable[[str], bytes]) -> MarkedSource:
    marks: defaultdict[str, defaultdict[int, Mark]] = defaultdict(lambda: defaultdict(Mark))

    def mark_at(place: SourceLine) -> Mark:
        return marks[place.file][place.line]

    for position, check in enumerate(evidence.checks):
        mark_at(check.source).checks.append(position)
    for position, turn in enumerate(evidence.turns):
        mark_at(turn.source).turns.append(position)
    for position, command in enumerate(evidence.commands):
        if command.source.file and not command.HasField("turn"):
            mark_at(command.source).commands.append(position)
    if attempt.HasField("error"):
        mark_at(attempt.error.source).error = True

    source = MarkedSource()
    for path in dict.fromkeys([*sorted(evidence.sources), *sorted(marks)]):
        file = source.files.add(path=path)
        if digest := evidence.sources.get(path):
            file.text = read_blob(digest).decode("utf-8", "replace")
        for line, mark in sorted(marks[path].items()):
            mark.line = line
            if mark.checks:
                mark.worst_check = min(mark.checks, key=lambda at: check_urgency(evidence.checks[at]))
            file.marks.append(mark)
    return source
