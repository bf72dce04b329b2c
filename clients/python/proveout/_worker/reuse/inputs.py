"""Which files and environment variables count for reuse, their names on any machine, and their digests."""

import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import proveout_common
import proveout_core
import proveout_protos
from proveout._worker import PACKAGE
from proveout._worker.patches.audit import LOG_VARIABLE, is_installed, is_standard
from proveout_common.results.reads import read_key
from proveout_common.text.secrets import without_secrets

MISSING = "missing"
SCRIPTS = "$VIRTUAL_ENV/bin/"

_OUR_PACKAGE = os.path.realpath(PACKAGE)
# The folders of proveout's code that a worker runs.
OURS = tuple(
    os.path.join(folder, "")
    for folder in (PACKAGE, *proveout_common.__path__, *proveout_core.__path__, *proveout_protos.__path__)
)

_FOREIGN_FOLDERS = frozenset({".git", ".proveout", "__pycache__", "site-packages", "dist-packages"})
# These say which machine this is, or hold its keys.
_OF_THE_MACHINE = tuple(
    f"{place}/"
    for place in (
        "/proc", "/sys", "/dev", "/run/secrets", "/var/run/secrets", "/etc/hostname", "/etc/hosts",
        "/etc/localtime", "/etc/lsb-release", "/etc/machine-id", "/etc/os-release", "/etc/pki",
        "/etc/resolv.conf", "/etc/ssl", "/usr/lib/os-release", "/usr/lib/ssl", "/.dockerenv",
        "~/.aws/credentials", "~/.aws/sso", "~/.config/gcloud", "~/.netrc", "~/_netrc", "~/.ssh",
    )
)  # fmt: skip
# The sources of programs that cannot be watched as they run.
OTHER_CODE_ENDINGS = (
    ".awk", ".bash", ".c", ".cjs", ".cpp", ".go", ".h", ".java", ".jl", ".js", ".jsx", ".kt", ".lua", ".mjs",
    ".php", ".pl", ".R", ".rb", ".rs", ".sh", ".ts", ".tsx", ".zsh", "Makefile", "package.json", "lock.json",
    "lock.yaml", "yarn.lock", "Cargo.lock", "Gemfile.lock", "go.sum",
)  # fmt: skip
_ABSOLUTE_PATH = re.compile(rb"""["'](/[^/"'\n{]+/[^"'\n{]+)""")
# A file that was changed this recently may be changed again with no sign in its times.
_SETTLED_NS = 2_000_000_000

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


class ProjectFiles:
    """Names and digests files. A file's place is its path from the root, or from a folder such as `~`."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.realpath(root)
        self._prefixes = tuple({os.path.join(self.root, ""), os.path.join(os.path.abspath(root), "")})
        anchors = {
            "$VIRTUAL_ENV": sys.prefix if sys.prefix != sys.base_prefix else "/",
            "~": os.path.expanduser("~"),
            "$TMPDIR": os.environ.get("TMPDIR") or "/tmp",
        }
        self._anchors = {name: os.path.abspath(folder) for name, folder in anchors.items()}
        self._fixed: tuple[str, ...] = ()
        self._is_own: dict[str, bool] = {"": True}
        self._sources: dict[str, bytes] = {}
        self._code_digests: dict[str, str] = {}
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}

    def relative(self, path: str) -> str | None:
        """An absolute, normal path from the root, which is ".". None for what is not the project's own."""
        for prefix in self._prefixes:
            if path.startswith(prefix):
                relative = path[len(prefix) :]
                folder, _, name = relative.rpartition("/")
                is_own = not is_dotenv(name) and name not in _FOREIGN_FOLDERS and self._owns(folder)
                return relative if is_own else None
        return "." if path + "/" in self._prefixes else None

    def counts(self, path: str) -> bool:
        """Whether a file can be an input. Python's own cannot, and a package's count by its version."""
        if self.relative(os.path.dirname(path) if is_dotenv(os.path.basename(path)) else path):
            return True
        within = f"{path}/"
        if within.startswith((*self._prefixes, *OURS)) or is_standard(within) or is_installed(within):
            return False
        place = f"{self.place(path)}/"
        # An installed script holds the path of its Python. It counts as a program.
        is_foreign = place.startswith((*_OF_THE_MACHINE, SCRIPTS))
        return not is_foreign and _FOREIGN_FOLDERS.isdisjoint(place.split("/"))

    def place(self, path: str) -> str:
        """The place of an absolute, normal path: from the nearest of the root and the anchors."""
        for prefix in self._prefixes:
            if f"{path}/".startswith(prefix) and not self._is_in_the_venv(path):
                relative = path[len(prefix) :] or "."
                return f"./{relative}" if relative.startswith(("(", "~", "$")) else relative
        if f"{path}/".startswith(self._fixed):
            return path
        shared = os.path.commonpath([self.root, path])
        place, depth = (path if shared == "/" else os.path.relpath(path, self.root)), len(shared)
        for name, folder in self._anchors.items():
            rest = path[len(folder) :]
            # ~/.config stays at home, where ~/prompts may be a part of the checkout.
            is_nearer = len(folder) > depth or (len(folder) == depth and rest.startswith("/."))
            if is_nearer and f"{path}/".startswith(f"{folder}/"):
                place, depth = name + rest, len(folder)
        return place

    def fix(self, path: str) -> None:
        """Notes an absolute path that code or a variable spells out. It will not move with the checkout."""
        within = os.path.join(os.path.normpath(path), "")
        if within not in self._fixed and not self.is_wide(within):
            self._fixed += (within,)

    def is_in_the_checkout(self, path: str) -> bool:
        """Whether it is under the root of the project, or of the repository that holds the project."""
        above = (str(folder) for folder in Path(self.root).parents if (folder / ".git").exists())
        return f"{path}/".startswith((*self._prefixes, f"{next(above, self.root)}/"))

    def absolute(self, place: str) -> str:
        first, slash, rest = place.partition("/")
        return os.path.normpath(os.path.join(self.root, self._anchors.get(first, first) + slash + rest))

    def is_wide(self, path: str) -> bool:
        """Whether a folder holds the root or an anchor, and so much else."""
        within = os.path.join(path, "")
        return any(f"{folder}/".startswith(within) for folder in (self.root, *self._anchors.values()))

    def source(self, path: str) -> bytes:
        """A file's bytes, read once, so that the code that runs is the code that was fingerprinted."""
        if (full := os.path.join(self.root, path)) not in self._sources:
            with open(full, "rb") as file:
                self._sources.setdefault(full, file.read())
            for literal in _ABSOLUTE_PATH.findall(self._sources[full]):
                self.fix(os.fsdecode(literal))
        return self._sources[full]

    def digest(self, place: str) -> str:
        """The digest of a file, or of a whole tree."""
        path = self.absolute(place)
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return proveout_core.digest_paths([os.path.realpath(path)])[0]
            if not stat.S_ISREG(status.st_mode):
                return "special"
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (known := self._digests.get(path)) and known[0] == stamp:
                return known[1]
            digest = proveout_core.digest_paths([os.path.realpath(path)])[0]
        except (OSError, ValueError):
            return MISSING
        if time.time_ns() - status.st_ctime_ns > _SETTLED_NS:
            self._digests[path] = (stamp, digest)
        return digest

    def listing_digest(self, place: str) -> str:
        folder = self.absolute(place)
        try:
            names = os.listdir(folder)
        except (OSError, ValueError):
            return MISSING
        own = (name for name in names if not is_dotenv(name) and self.counts(os.path.join(folder, name)))
        return hashlib.sha256(b"\0".join(sorted(map(os.fsencode, own)))).hexdigest()

    def existence(self, place: str) -> str:
        path = self.absolute(place)
        return "folder" if os.path.isdir(path) else "file" if os.path.exists(path) else MISSING

    def other_code_digest(self, place: str) -> str:
        """The digest of all source code under a folder that is not Python."""
        if (top := self.absolute(place)) in self._code_digests:
            return self._code_digests[top]
        paths = sorted(path for path in files_under(top) if path.endswith(OTHER_CODE_ENDINGS))
        listed = (f"{path[len(top) :]}\0{self.digest(path)}\0" for path in paths)
        return self._code_digests.setdefault(top, hashlib.sha256(os.fsencode("".join(listed))).hexdigest())

    def _is_in_the_venv(self, path: str) -> bool:
        venv = self._anchors["$VIRTUAL_ENV"]
        return len(venv) > len(self.root) and path.startswith(f"{venv}/")

    def _owns(self, folder: str) -> bool:
        if folder not in self._is_own:
            parent, _, name = folder.rpartition("/")
            path = os.path.join(self.root, folder)
            self._is_own[folder] = (
                name not in _FOREIGN_FOLDERS
                and self._owns(parent)
                and path not in (sys.prefix, sys.base_prefix, _OUR_PACKAGE)
                and not _is_environment(path)
            )
        return self._is_own[folder]


def is_dotenv(name: str) -> bool:
    return name.endswith(".env") or name.startswith(".env.")


def files_under(top: str) -> Iterator[str]:
    """The files under a folder, but for what is hidden and what a package manager has put there."""
    for folder, folders, names in os.walk(top):
        folders[:] = (
            name
            for name in folders
            if not (name.startswith(".") or name == "node_modules" or name in _FOREIGN_FOLDERS)
            and not _is_environment(f"{folder}/{name}")
        )
        yield from (f"{folder}/{name}" for name in names if not name.startswith("."))


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))


class Variables:
    """Digests environment variables, in a way that never gives a value away.

    A variable counts with the value that the worker started with. What code sets comes of that code.
    """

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
        """A variable's digest. `NAME*` stands for all that start so, in any case."""
        if name in self._digests:
            return self._digests[name]
        if name.endswith("*") and name not in self._at_start:
            alike = (one for one in self._at_start if one.upper().startswith(name[:-1]))
            each = {one: self.digest(one) for one in alike if self.counts(one, by_library=True)}
            return self._digests.setdefault(name, proveout_core.fingerprint(each)[:16])
        return self._digests.setdefault(name, self._digest(name, self._at_start.get(name)))

    def keys_of_file(self, place: str) -> list[str]:
        """The keys of a .env file: each of its variables, and one for whatever else it may come to say."""
        names = sorted(name for name in self._read(place) if self.counts(name, by_library=False))
        return [
            *(read_key("variable", name) for name in names),
            read_key("file", place, " ".join(["of", *names])),
        ]

    def file_digest(self, place: str, names: Collection[str]) -> str:
        """The digest of what a .env file adds to these variables. A machine that sets them needs no file."""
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
