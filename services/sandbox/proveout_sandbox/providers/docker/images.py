"""Finds, pulls and builds images. Everything here blocks."""

import hashlib
import json
import os
import re
import stat
import threading
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag
from docker.utils.build import create_archive, exclude_paths

from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_, rewritten
from proveout_common.text.truncation import end_of
from proveout_sandbox import faults
from proveout_sandbox.providers.docker.engine import Engine, explanation

_PULL_TRIES = 3
_LOG_LINES = 30
_PASSING = re.compile(
    r"toomanyrequests|too many requests|\b50[234]\b|connection reset|\bEOF\b|handshake timeout", re.I
)
_DENIED = re.compile(r"unauthorized|authentication required|no basic auth|forbidden", re.I)
_REFERENCE = re.compile(r"[A-Za-z0-9\[][\w.:/@+\[\]-]{0,500}", re.ASCII)
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# They change with every run, which would build a project's image again each time.
_NEVER_SENT = ["**/.proveout", "**/__pycache__"]
# At a project's root, `COPY . .` would put the keys in every sandbox.
_KEYS = ".env"
_START_CONFIG = ("User", "WorkingDir", "Entrypoint", "Healthcheck")
# By tag. Two builds of one content get different ids, and the later would take the tag from the earlier.
_BUILDING: dict[str, threading.Lock] = {}


@dataclass(frozen=True)
class Image:
    """What a sandbox needs to know of an image."""

    id: str
    user: str
    workdir: str
    # JSON of how Docker itself would start it.
    config: str


class Images:
    def __init__(self, engine: Engine, timeout: float | None = None) -> None:
        """A build that is silent for `timeout` is hung up on, which ends it."""
        self.abandoned = threading.Event()
        self._timeout = timeout
        self._engine = engine

    def find(self, reference: str) -> Image | None:
        def refusal(error: APIError) -> Fault:
            return _not_a_name(reference) if error.status_code == 400 else self._engine.refused(error)

        if not _REFERENCE.fullmatch(reference) or ".." in reference:
            raise _not_a_name(reference)
        with self._engine.failing_as(refusal):
            try:
                found = self._engine.api.inspect_image(reference)
            except NotFound:
                return None
        config = found.get("Config") or {}
        start = json.dumps({key: config.get(key) for key in _START_CONFIG})
        return Image(found["Id"], config.get("User") or "", config.get("WorkingDir") or "", start)

    def pulled(self, reference: str, dry_run: bool) -> Image | None:
        if (image := self.find(reference)) or dry_run:
            return image
        for retry in range(_PULL_TRIES):
            if retry:
                time.sleep(backoff(retry - 1))
            if not _PASSING.search(problem := self._pull(reference)):
                break
        if image := self.find(reference):
            return image
        if _DENIED.search(problem):
            message = N_(
                "The registry would not give the image {image}: {reason}. Run `docker login`."
            ).format(image=reference, reason=problem)
            raise faults.halting("provider-unavailable", message)
        raise faults.halting(
            "image-not-found",
            N_(
                "The image {image} is not on the Docker engine and could not be pulled: {reason}. "
                "Check its name, or pull or build it yourself."
            ).format(image=reference, reason=problem),
        )

    def built(self, dockerfile: str, dry_run: bool, verbatim: bool) -> Image | None:
        path = Path(dockerfile)
        if not path.is_file():
            problem = N_("There is no Dockerfile at {path}. Check the path.")
            raise faults.halting("image-not-found", problem.format(path=path))
        with ExitStack() as held:
            try:
                files = _context_files(path, verbatim)
                tag = f"proveout-built:{_digest(path, files)[:24]}"
                if not dry_run:
                    held.enter_context(_BUILDING.setdefault(tag, threading.Lock()))
                if (image := self.find(tag)) or dry_run:
                    return image
                context: Any = create_archive(str(path.parent), files=files)
            except (OSError, UnicodeError) as error:
                message = N_(
                    "The folder of {dockerfile} cannot be read for the build: {reason}. "
                    "See its .dockerignore."
                ).format(dockerfile=path, reason=error)
                raise faults.halting("image-build-failed", message) from error
            with context, self._engine.failing_as(lambda error: _build_failed(path, explanation(error), "")):
                self._build(path, context, tag)
        if image := self.find(tag):
            return image
        raise _build_failed(path, N_("The build ended without an image."), "")

    def _pull(self, reference: str) -> str:
        """Pulls an image. Returns what went wrong, if anything did."""
        api = self._engine.api
        repository, tag = parse_repository_tag(reference)
        try:
            for progress in api.pull(repository, tag=tag or "latest", stream=True, decode=True):
                if "error" in progress or self.abandoned.is_set():
                    return str(progress.get("error", "The broker shut down")).strip().rstrip(".")
        except APIError as error:
            return explanation(error).rstrip(".")
        except Exception as error:
            return str(error) if isinstance(error, DockerException) else f"unexpected EOF ({error})"
        return ""

    def _build(self, dockerfile: Path, context: Any, tag: str) -> None:
        log: deque[str] = deque(maxlen=500)
        steps = self._engine.api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=dockerfile.name,
            tag=tag,
            forcerm=True,
            timeout=self._timeout,
            decode=True,
        )
        for step in steps:
            log.append(str(step.get("stream", ""))[-4000:])
            if "error" in step or self.abandoned.is_set():
                raise _build_failed(dockerfile, step.get("error", N_("The broker shut down.")), "".join(log))


def _not_a_name(reference: str) -> Fault:
    message = N_("{given} is not the name of an image. A name looks like python:3.12-slim.").format(
        given=repr(reference[:200])
    )
    return faults.halting("image-not-found", message)


def _build_failed(dockerfile: Path, problem: str, log: str) -> Fault:
    message = N_("{dockerfile} could not be built: {reason}").format(
        dockerfile=dockerfile, reason=rewritten(problem, str.strip)
    )
    if tail := end_of("\n".join(_ESCAPE_CODE.sub("", log).strip().splitlines()[-_LOG_LINES:]), 4000):
        message += f"\nThe end of the build's log:\n{tail}"
    return faults.halting("image-build-failed", message)


def _context_files(dockerfile: Path, verbatim: bool) -> list[str]:
    patterns = ["**/.proveout"] if verbatim else [*_NEVER_SENT, _KEYS]
    for listing in (
        dockerfile.with_name(f"{dockerfile.name}.dockerignore"),
        dockerfile.with_name(".dockerignore"),
    ):
        if listing.is_file():
            lines = (line.strip() for line in listing.read_text("utf-8-sig").splitlines())
            patterns += [line for line in lines if line and not line.startswith("#")]
            break
    return sorted(exclude_paths(str(dockerfile.parent), patterns, dockerfile=dockerfile.name))


def _digest(dockerfile: Path, files: list[str]) -> str:
    """Digests all that a build can depend on in the folder, but not times or the folder's place."""
    digest = hashlib.sha256(os.fsencode(dockerfile.name))
    for name in files:
        path = dockerfile.parent / name
        mode = path.lstat().st_mode
        content = os.fsencode(path.readlink()) if stat.S_ISLNK(mode) else b""
        if stat.S_ISREG(mode):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest().encode()
        digest.update(b"\0%b\0%o\0%b" % (os.fsencode(name), mode, content))
    return digest.hexdigest()
