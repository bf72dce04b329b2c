"""Tells the versions of evals and experiments apart, from what their stored attempts depended on."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from proveout_common.results.reads import read_name, split_key
from proveout_protos.model_pb2 import ExperimentSummary
from proveout_runner.store.attempts import read_bases
from proveout_runner.store.database import Database
from proveout_runner.store.runs import Member, read_origins

_Parts = frozenset[tuple[str, str]]


class Version(NamedTuple):
    """What an experiment's results on one eval rest on. A part is a name, such as "model", and a digest."""

    eval: _Parts
    case: str
    experiment: _Parts
    # What was read during the attempts. The agent's reads cannot be told from the eval's.
    reads: _Parts


def read_versions(database: Database, members: Sequence[Member]) -> dict[str, Version]:
    """Each eval's version. The members are one experiment's, and those of each eval belong to one run."""
    origins = read_origins(database, members)
    bases = read_bases(database, list({origin.basis for _, origin in origins}))
    owned = {
        digest: (_owned(parts, "eval/"), _owned(parts, "experiment/")) for digest, parts in bases.items()
    }
    reads = {
        text: frozenset(json.loads(text or "{}").items()) for text in {one.reads_json for _, one in origins}
    }
    versions: dict[str, Version] = {}
    for member, origin in origins:
        of_eval, of_experiment = owned.get(origin.basis, (frozenset(), frozenset()))
        read = reads[origin.reads_json]
        if earlier := versions.get(member.eval):
            read = earlier.reads if read <= earlier.reads else read | earlier.reads
        versions[member.eval] = Version(of_eval, origin.case_digest, of_experiment, read)
    return versions


def same_eval(one: Version, other: Version) -> bool:
    """Whether both had the same eval, case and judge, so that they can be paired."""
    has_another_judge = any(map(_is_the_judges, _reread(one, other)))
    return one.eval == other.eval and one.case == other.case and not has_another_judge


def experiment_changes(one: Version, other: Version) -> set[str]:
    """The names of the experiment's parts, and of the files read, that differ between the two."""
    return {name for name, _ in one.experiment ^ other.experiment} | _files(_reread(one, other))


def note_outdated(database: Database, members: Sequence[Member], summary: ExperimentSummary) -> None:
    """Notes in the summary which of one experiment's latest results are from an earlier version of it."""
    if len({member.run for member in members}) > 1:
        mark_outdated(members, read_versions(database, members), summary)


def mark_outdated(
    members: Sequence[Member], versions: Mapping[str, Version], summary: ExperimentSummary
) -> None:
    """Like `note_outdated`, for versions that have been read."""
    last = max((member.run for member in members), default=0)
    newest = {member.eval for member in members if member.run == last} & versions.keys()
    # One run has several where evals pick their own environments.
    experiments = {versions[name].experiment for name in newest}
    digests = _by_path(versions[name].reads for name in newest)
    parts: set[str] = set()
    for name in ({member.eval for member in members} & versions.keys()) - newest if newest else ():
        version = versions[name]
        nearest = min((sorted(version.experiment ^ each) for each in experiments), key=lambda d: (len(d), d))
        if changed := {part for part, _ in nearest} | _files(_differing(version.reads, digests)):
            summary.outdated += 1
            parts |= changed
    summary.outdated_parts.extend(sorted(parts))


def _owned(parts: Mapping[str, str], owner: str) -> _Parts:
    return frozenset(
        (name.removeprefix(owner), digest) for name, digest in parts.items() if name.startswith(owner)
    )


def _reread(one: Version, other: Version) -> set[str]:
    return _differing(one.reads, _by_path([other.reads])) if one.reads else set()


def _by_path(reads: Iterable[_Parts]) -> dict[str, set[str]]:
    digests = defaultdict(set)
    for read in reads:
        for path, digest in read:
            digests[path].add(digest)
    return digests


def _differing(reads: _Parts, digests: Mapping[str, set[str]]) -> set[str]:
    """The paths that both read, and found different."""
    return {path for path, digest in reads if path in digests and digest not in digests[path]}


def _files(paths: set[str]) -> set[str]:
    return {read_name(path) for path in paths if not _is_the_judges(path)}


def _is_the_judges(key: str) -> bool:
    return split_key(key)[0] == "judge"
