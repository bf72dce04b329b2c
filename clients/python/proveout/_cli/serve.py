"""`proveout serve`: one service in this process, set by the environment."""

import argparse
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _

if TYPE_CHECKING:
    from proveout_common.serving.process import Offer


def runner(args: argparse.Namespace) -> int:
    _need_extra()
    from proveout_runner.standalone import offer

    return _serve("runner", offer)


def sandbox(args: argparse.Namespace) -> int:
    _need_extra()
    from proveout_sandbox.standalone import offer

    return _serve("sandbox", offer)


def judge(args: argparse.Namespace) -> int:
    _need_extra()
    from proveout_judge.standalone import offer

    return _serve("judge", offer)


def _need_extra() -> None:
    if importlib.util.find_spec("prometheus_client") is None:
        raise Fault("extra-missing", _("Serving needs an extra: pip install 'proveout[serve]'"))


def _serve(name: str, offer: "Callable[[Mapping[str, str]], Offer]") -> int:
    from proveout_common.serving.process import run_service

    run_service(name, offer, dict(os.environ))
    return 0
