"""`proveout serve`: one service in this process, set by the environment."""

import argparse
import importlib.util
import os

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _


def serve(args: argparse.Namespace) -> int:
    if importlib.util.find_spec("prometheus_client") is None:
        raise Fault("extra-missing", _("Serving needs an extra: pip install 'proveout[serve]'"))
    from proveout_common.serving.process import run_service

    if args.verb == "runner":
        from proveout_runner.standalone import offer
    elif args.verb == "sandbox":
        from proveout_sandbox.standalone import offer
    else:
        from proveout_judge.standalone import offer
    run_service(args.verb, offer, dict(os.environ))
    return 0
