"""Compares a replay with its original. Each text that is returned is a reason to refuse, or empty."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping

from proveout_common.matching.previews import around, excerpt
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.secrets import MASK
from proveout_common.text.templates import with_template
from proveout_common.text.truncation import has_gap
from proveout_protos.model_pb2 import Command, Diff, Evidence, Turn, TurnChanges
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.journal import Journal, Look


def changes_of(diff: Diff, turn: int) -> TurnChanges | None:
    """All that one turn changed. The ledger records a large turn in several parts."""
    parts = [part for part in diff.turns if part.turn == turn]
    if not parts:
        return None
    whole = TurnChanges()
    for part in parts:
        whole.MergeFrom(part)
    return whole


def flaw_in_record(original: Evidence, index: int, *, has_sandbox: bool) -> str:
    if index >= len(original.turns):
        message = N_("The eval sends message {number}, and the original had only {count}.")
        return message.format(number=index + 1, count=len(original.turns))
    if not original.turns[index].reply.status:
        return N_("The agent never finished this turn.")
    changes = changes_of(original.diff, index)
    if has_sandbox and (original.diff.unavailable or changes is None or changes.folders.is_partial):
        return _not_whole(original.diff)
    return ""


def out_of_time(send: Send, turn: Turn) -> str:
    """Holds the recorded time to today's limit for the turn, which a replay would never meet itself."""
    if 0 < send.timeout < turn.duration:
        message = N_("The agent took {taken} s, and would now be stopped after {seconds} s.")
        return message.format(taken=f"{turn.duration:.1f}", seconds=f"{send.timeout:g}")
    return ""


def lost_files(changes: TurnChanges, blobs: Collection[str]) -> str:
    if any(file.sha256 and file.sha256 not in blobs for file in changes.files):
        return N_("The store has lost a file that the agent changed.")
    return ""


def alteration(original: Evidence, index: int) -> str:
    """Refuses a turn that was masked or cut."""
    if index in original.provenance.altered_turns:
        return N_(
            "This turn or one of its files held a secret or a very long text, and was not stored whole."
        )
    return ""


def has_marks(record: bytes) -> bool:
    """Whether the record looks masked or cut."""
    return MASK.encode() in record or has_gap(record.decode("latin-1"))


def other_message(send: Send, turn: Turn, same_files: Collection[str] | None) -> str:
    """Compares the message, and all that goes with it, with the one that the agent got.

    `same_files` are those that are as the original read them. With a sandbox it is None, since the ledger
    will tell.
    """
    if send.message != turn.message:
        pairs = enumerate(zip(send.message, turn.message, strict=False))
        at = next((at for at, (new, old) in pairs if new != old), min(len(send.message), len(turn.message)))
        message = N_("The message is {new}, where the agent got {old}.")
        return message.format(new=around(send.message, at), old=around(turn.message, at))
    if send.session != turn.session:
        return N_("The message goes to another session.")
    if (send.HasField("responds_to"), send.responds_to) != (turn.HasField("responds_to"), turn.responds_to):
        return N_("The message does not answer the same request for input.")
    if list(send.files) != list(turn.files):
        return N_("Other files go with the message.")
    if same_files is not None and (others := [path for path in send.files if path not in same_files]):
        message = N_("{path} goes with the message, and may not be the file that the agent got.")
        return message.format(path=others[0])
    return ""


def other_surroundings(original: Evidence, replay: Evidence, journal: Journal, index: int) -> str:
    """Compares what the eval did before this turn, as far as the ledger would not show it."""
    if index == 0 and (line := _odd_command(original, replay, index)):
        return _other_commands(line)
    written = journal.unrecorded_writes(index, set(original.diff.left_out))
    if journal.set_up != original.provenance.set_up:
        return N_("A command before the first message has other input, variables or rights.")
    if written != original.provenance.unrecorded_writes.get(index, ""):
        return N_("The eval writes other files where the ledger does not look, before this turn.")
    return ""


def other_commands_between(original: Evidence, replay: Evidence, journal: Journal, again: TurnChanges) -> str:
    """Compares the eval's commands since the last turn. They may differ if none of them left a trace."""
    index, recorded = again.turn, changes_of(original.diff, again.turn)
    if index == 0 or recorded is None:
        return ""
    gaps = (recorded.unrecorded_before, again.unrecorded_before)
    if recorded.HasField("unrecorded_before") and not any(gap.WhichOneof("change") for gap in gaps):
        return ""
    looks = [look for look in journal.looks if look.is_command][::-1][: len(_lines_before(replay, index))]
    new = (look.subject for look in looks if look.key not in original.provenance.outcomes)
    line = _odd_command(original, replay, index) or next(new, "")
    return _other_commands(line) if line else ""


def other_files_before(recorded: TurnChanges, replayed: Diff) -> str:
    again = changes_of(replayed, recorded.turn)
    if again and recorded.tree_before and again.tree_before != recorded.tree_before:
        return N_("The work directory holds other files than the agent found before this turn.")
    return ""


def other_changes(recorded: TurnChanges, replayed: Diff) -> str:
    """Compares a turn's recorded changes with those that came of making them again."""
    again = changes_of(replayed, recorded.turn)
    if again is None:
        return _not_whole(replayed)
    if (again.tree_before, again.files, again.folders) != (
        recorded.tree_before,
        recorded.files,
        recorded.folders,
    ):
        return N_("The agent's changes did not come out the same in the new sandbox.")
    return ""


def other_outcome(original: Evidence, journal: Journal) -> str:
    """Compares what the eval found in the agent's sandbox with what the same steps found in the original."""
    known: Mapping[str, str] = original.provenance.outcomes
    for look in journal.looks:
        if look.key in known and (
            reason := other_result(look, known[look.key], journal.outcomes.get(look.key, ""))
        ):
            return reason
    return ""


def other_result(look: Look, then: str, now: str) -> str:
    """Compares two outcomes of a command or a read. Only the exit code counts, or whether the path exists."""
    if then.partition(" ")[0] == now.partition(" ")[0]:
        return ""
    message = N_(
        "{subject} came out differently, after the same steps and with the same recorded files. "
        "It is flaky, or depends on something of the agent's that the ledger does not record."
    )
    return message.format(subject=quoted(look.subject))


def quoted(text: str) -> str:
    return f"`{excerpt(text, 0, 120)}`"


def evals_commands(evidence: Evidence) -> list[Command]:
    """The commands that the eval itself ran in the agent's sandbox."""
    return [
        one for one in evidence.commands if one.source.file and not (one.verifier or one.HasField("turn"))
    ]


def _lines_before(evidence: Evidence, turn: int) -> list[tuple[str, str]]:
    """The folder and the command line of each of the eval's commands between this turn and the last."""
    since, until = evidence.turns[turn - 1].start if turn else 0.0, evidence.turns[turn].start
    return [(one.cwd, shlex.join(one.argv)) for one in evals_commands(evidence) if since <= one.start < until]


def _odd_command(original: Evidence, replay: Evidence, turn: int) -> str:
    """A command that only the replay ran just before this turn or, failing that, only the original."""
    then, now = Counter(_lines_before(original, turn)), Counter(_lines_before(replay, turn))
    return next((line for _, line in (*(now - then), *(then - now))), "")


def _other_commands(line: str) -> str:
    return N_("The eval runs other commands before this turn, such as {command}.").format(
        command=quoted(line)
    )


def _not_whole(diff: Diff) -> str:
    why = with_template(diff.unavailable, diff.templates)
    return sentences(N_("The record of the changed files is not whole."), why)
