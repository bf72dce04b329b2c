"""The judge as a process of its own."""

from collections.abc import Mapping
from pathlib import Path

from proveout_common.serving.allowances import Allowances
from proveout_common.serving.process import Offer
from proveout_judge.service import JudgeService


def offer(environ: Mapping[str, str]) -> Offer:
    cache = environ.get("PROVEOUT_JUDGE_CACHE", "").strip()
    folder = Path(cache).expanduser().absolute() if cache else None
    service = JudgeService(environ, folder, Allowances("judge", environ))
    return Offer([service], new_work=("Precheck", "Grade"))
