"""`proveout calibrate`: holds the judge against a file of labels, or writes a sample to label."""

import argparse
from pathlib import Path

from proveout._cli.calibrate.report import report_lines
from proveout._cli.calibrate.sample import write_sample
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import look, print_json, print_lines
from proveout._client.connection import Connection
from proveout._formats.labels import read_labels
from proveout._json.calibration import calibration_object
from proveout._project.root import load_project
from proveout._project.text import is_encoding
from proveout._sdk.wire import wire_text
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.runner_pb2 import CalibrateRequest, SampleAttemptsRequest
from proveout_protos.worker_pb2 import Selection


def calibrate(args: argparse.Namespace) -> int:
    if not args.targets:
        message = _("Name a file of labels. To start one: proveout calibrate labels.csv --sample 100")
        raise Fault("usage", message)
    selection = Selection(experiments=map(wire_text, args.exp), evals=map(wire_text, args.eval))
    if args.encoding is not None and (args.sample or not is_encoding(args.encoding)):
        raise Fault("usage", _("--encoding names the encoding of labels to read, such as cp1252 or gbk."))
    if args.sample:
        return _sample(args, selection)
    if args.seed is not None:
        raise Fault("usage", _("{flag} needs {other}.").format(flag="--seed", other="--sample"))
    labels, unlabelled = read_labels(args.targets[0], args.check or "", args.encoding)
    with Connection(load_project(Path.cwd()), args.results) as connection:
        response = connection.runner.Calibrate(CalibrateRequest(labels=labels, selection=selection))
    if args.json:
        print_json(calibration_object(response, unlabelled))
    else:
        print_lines(report_lines(response, unlabelled, Invocation(results=args.results), *look()))
    parts = [part for judge in response.judges for part in (judge, *judge.experiments)]
    return int(any(part.HasField("refusal") for part in parts))


def _sample(args: argparse.Namespace, selection: Selection) -> int:
    name, check = args.targets[0], wire_text(args.check or "")
    request = SampleAttemptsRequest(selection=selection, size=args.sample, seed=args.seed, check=check)
    with Connection(load_project(Path.cwd()), args.results) as connection:
        count = write_sample(name, lambda: connection.runner.SampleAttempts(request), check)
    if args.json:
        print_json({"file": name, "attempts": count})
        return 0
    text = ngettext("Wrote {count} attempt to {file}.", "Wrote {count} attempts to {file}.", count)
    narrowing = [word for flag in ("exp", "eval") for one in vars(args)[flag] for word in (f"--{flag}", one)]
    print_lines(
        [
            text.format(count=f"{count:,}", file=one_line(name)),
            _("Write pass or fail as each row's label: does the text meet the criteria? Then:"),
            f"  {Invocation(results=args.results).command('calibrate', name, *narrowing)}",
        ]
    )
    return 0
