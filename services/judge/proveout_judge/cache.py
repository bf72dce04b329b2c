"""Usable answers on disk, one file each. A fault of the disk costs a call, never a verdict."""

import contextlib
import json
import os
import uuid
from pathlib import Path

from proveout_common.host.logs import log
from proveout_judge.answers import Answer


class AnswerCache:
    """Any number of processes may share the folder: a file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, digest: str) -> Answer | None:
        try:
            stored = json.loads(self._path(digest).read_bytes())
            score, reasoning = stored["score"], stored["reasoning"]
        except (OSError, ValueError, LookupError, TypeError):
            return None
        is_sound = isinstance(score, float) and 0 <= score <= 1 and isinstance(reasoning, str)
        return Answer(score, reasoning) if is_sound else None

    def put(self, digest: str, answer: Answer) -> None:
        path = self._path(digest)
        draft = path.with_suffix(f".{uuid.uuid4().hex}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps({"score": answer.score, "reasoning": answer.reasoning}), "ascii")
            os.replace(draft, path)
        except OSError as error:
            log().warning("judge-cache-unwritable", error=str(error))
            with contextlib.suppress(OSError):
                draft.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / f"{digest[2:]}.json"
