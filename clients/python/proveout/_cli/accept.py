"""`proveout accept`: keeps stored results across the named changes, or lists those that could be accepted."""

import argparse
import json

from proveout._cli.output.invocation import Invocation, flag_words
from proveout._cli.output.wording import part_words
from proveout._client.connection import Connection
from proveout._json.runs import acceptance_object
from proveout._json.values import known
from proveout._sdk.wire import wire_text
from proveout_common.text.display import money, one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.runner_pb2 import AcceptResponse, Change, RunOptions
from proveout_protos.worker_pb2 import Selection

_MOST_NAMED_EXPERIMENTS = 3


def accept(args: argparse.Namespace) -> int:
    selection = Selection(
        experiments=map(wire_text, args.exp),
        evals=map(wire_text, args.eval),
        tags=map(wire_text, args.tag),
    )
    options = RunOptions(timeout=args.timeout, strict=args.strict)
    with Connection.here(args.results) as connection:
        response = connection.accept(list(map(wire_text, args.targets)), selection, options)
    print(json.dumps(acceptance_object(response)) if args.json else "\n".join(_report(response, args)))
    return 0


def _report(response: AcceptResponse, args: argparse.Namespace) -> list[str]:
    lines = []
    if response.accepted:
        kept = ngettext(
            "The next run reuses {count:,} more attempt.",
            "The next run reuses {count:,} more attempts.",
            response.kept,
        )
        lines = [_("Accepted:"), *map(_line, response.accepted), kept.format(count=response.kept)]
    elif args.targets:
        lines = [_("Nothing to accept: no stored attempt would run again for that.")]
    if response.remaining:
        flags = flag_words(args, "exp", "eval", "tag", "timeout", "strict")
        command = Invocation(results=args.results).command("accept", response.remaining[0].name, *flags)
        lines += [
            *([""] if lines else []),
            _("Stored attempts will run again for these changes:"),
            *map(_line, response.remaining),
            _("To keep them, name the changes, as in: {command}").format(command=command),
        ]
    return lines or [_("Nothing to accept: all that the stored attempts depend on is unchanged.")]


def _line(change: Change) -> str:
    experiments = list(change.experiments)
    attempts = ngettext("{count:,} attempt", "{count:,} attempts", change.attempts)
    facts = [attempts.format(count=change.attempts)]
    if cost := known(change, "cost"):
        facts.append(money(cost))
    names = [*experiments[:_MOST_NAMED_EXPERIMENTS], *["..."] * (len(experiments) > _MOST_NAMED_EXPERIMENTS)]
    # It is typed in English, whatever the reader's language.
    name = change.name if (words := part_words([change.name])) == change.name else f"{change.name} ({words})"
    return "  " + one_line(f"{name}: {', '.join(facts)} ({', '.join(names)})")
