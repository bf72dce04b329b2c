"""Which environment variables count for reuse, and their digests, which never give a value away."""

import os
from collections.abc import Collection

import proveout_core
from proveout._worker.audit import LOG_VARIABLE
from proveout._worker.project_files import ProjectFiles
from proveout_common.results.reads import read_key
from proveout_common.text.secrets import without_secrets

# These say where to look. What is found there counts.
_PLACES = frozenset({
    "_", "CONDA_PREFIX", "HOME", "LD_LIBRARY_PATH", "OLDPWD", "PATH", "PWD", "PYTHONPATH", "TEMP", "TMP",
    "TMPDIR", "VIRTUAL_ENV", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME", LOG_VARIABLE,
})  # fmt: skip
# These describe the terminal, the machine or the CI job. They count only if the user's own code asks.
_SURROUNDINGS = frozenset({
    "CLICOLOR", "CLICOLOR_FORCE", "COLORTERM", "COLUMNS", "FORCE_COLOR", "LINES", "NO_COLOR", "TERM",
    "TERM_PROGRAM", "HOSTNAME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "LNAME", "LOGNAME",
    "SHELL", "SHLVL", "SSH_AUTH_SOCK", "USER", "USERNAME", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR", "SSL_CERT_FILE", "BUILDKITE", "BUILDKITE_BUILD_ID", "BUILDKITE_COMMIT", "BUILD_ID",
    "BUILD_NUMBER", "CI", "CIRCLECI", "CIRCLE_BUILD_NUM", "CIRCLE_SHA1", "CI_COMMIT_SHA", "CI_JOB_ID",
    "CI_PIPELINE_ID", "GITHUB_ACTIONS", "GITHUB_JOB", "GITHUB_REF", "GITHUB_RUN_ATTEMPT", "GITHUB_RUN_ID",
    "GITHUB_RUN_NUMBER", "GITHUB_SHA", "GITLAB_CI",
})  # fmt: skip


class Variables:
    """A variable counts with the value that the worker started with. What code sets comes of that code."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._at_start = dict(os.environ)
        self._digests: dict[str, str] = {}

    @staticmethod
    def counts(name: str, *, by_library: bool) -> bool:
        is_a_name = name.isprintable() and ") " not in name
        is_around = name in _SURROUNDINGS or name.startswith("PYTHON")
        return is_a_name and name not in _PLACES and not (by_library and is_around)

    def digest(self, name: str) -> str:
        """`NAME*` stands for all that start so, in any case."""
        if name in self._digests:
            return self._digests[name]
        if name.endswith("*") and name not in self._at_start:
            alike = (one for one in self._at_start if one.upper().startswith(name[:-1]))
            each = {one: self.digest(one) for one in alike if self.counts(one, by_library=True)}
            return self._digests.setdefault(name, proveout_core.fingerprint(each)[:16])
        return self._digests.setdefault(name, self._digest(name, self._at_start.get(name)))

    def keys_of_file(self, place: str) -> list[str]:
        """For a .env file: each of its variables, and one key for whatever else it may come to say."""
        names = sorted(name for name in self._read(place) if self.counts(name, by_library=False))
        return [
            *(read_key("variable", name) for name in names),
            read_key("file", place, " ".join(["of", *names])),
        ]

    def file_digest(self, place: str, names: Collection[str]) -> str:
        """Of what a .env file adds to these variables. A machine that sets them otherwise needs no file."""
        news = {
            name: digest
            for name, value in self._read(place).items()
            if self.counts(name, by_library=False)
            and ((digest := self._digest(name, value)) != self.digest(name) or name not in names)
        }
        return proveout_core.fingerprint(news)[:16] if news else "no more"

    def _read(self, place: str) -> dict[str, str]:
        if not os.path.isfile(path := self._files.absolute(place)):
            return {}
        from dotenv import dotenv_values

        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return {name: value for name, value in dotenv_values(stream=file).items() if value is not None}

    def _digest(self, name: str, value: str | None) -> str:
        if value is None:
            return "unset"
        value = without_secrets(name, value)
        if value.startswith("/"):
            if self._files.is_in_the_checkout(path := os.path.normpath(value)):
                value = f"\0{os.path.relpath(path, self._files.root)}{'/' * value.endswith('/')}"
            else:
                self._files.fix(path)
        return proveout_core.fingerprint([name, ascii(value)])[:16]
