"""What a program depends on, as far as its command line and its scripts show."""

import ast
import glob
import hashlib
import itertools
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from proveout._worker.reuse.inputs import (
    MISSING,
    OTHER_CODE_ENDINGS,
    SCRIPTS,
    ProjectFiles,
    Variables,
    files_under,
    is_dotenv,
)
from proveout._worker.reuse.libraries import Libraries, Package
from proveout._worker.reuse.modules import Piece
from proveout_common.model_apis.upstream import COMMON_VENDORS
from proveout_common.results.reads import read_key, split_key

# Ends the key for all source code under a folder that is not Python.
OTHER_CODE = " (code)"
# And that for the names in a folder.
LISTING = " (listing)"

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
# With one of these, Python does not load the file that would report.
_UNHEARD = re.compile(r"-[A-Za-z]*[EIS][A-Za-z]*")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
# These only start another program.
_WRAPPERS = frozenset({"env", "exec", "nohup", "then", "else", "do", "if", "time"})
_NOT_READERS = frozenset({"cd", "echo", "mkdir", "rm"})
# These run what a file of their folder says.
_RECIPES = {"make": "Makefile", "npm": "package.json", "pnpm": "package.json", "yarn": "package.json"}
# A file of one of these kinds is an output if it changes while the attempt runs.
_RECORDS = (".log", ".jsonl", ".db", ".sqlite", ".sqlite3")
_COMMAND_END = re.compile(r"[\n;|&`]|\$\(")
_SHELL_WORD = re.compile(r""">+\s*\S+|"[^"]*"|'[^']*'|[^\s<()]+""")
_PATH_LIKE = re.compile(r"(>\s*[\"']?)?([\w./@+-]*\w\.\w+)")
_ASSIGNMENT = re.compile(r"""(?m)(?:^|[\s;])(\w+)=["']?([\w./~-]+)["']?[ \t]*(?:;|$)""")
_EXPANSION = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# Its text gives way to a variable's, so that the word around it stays in one piece.
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_OUTPUT_OPTION = re.compile(r"-o|--(?:out|log)[\w-]*")
# As in process.env.MODE, ENV["MODE"], $ENV{MODE} and getenv("MODE").
_LOOKUP = re.compile(r"""(?i:env|environ)(?:\.|[\[{(]["']?)([A-Z][A-Z0-9_]+)""")
_RELATIVE_IMPORT = re.compile(r"""["'](\.\.?/[\w./-]+)["']""")
_IMPORT_ENDINGS = (".js", ".ts", "/index.js", "/index.ts", ".rb")
_MOST_LISTED = 256
_LARGEST_SCRIPT = 2**20
_SYSTEM = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_SYSTEM_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"

_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]+)["']""")


@dataclass
class Programs:
    """Gives the keys of all that a command depends on, and the digests of programs."""

    files: ProjectFiles
    libraries: Libraries
    search_path: str

    def keys(
        self, argv: Sequence[str], folder: str, search_path: str, *, by_library: bool
    ) -> tuple[set[str], set[str]]:
        """What a subprocess's command line leads to, but for what Python will report itself.

        The second set is what it may write as well as read.
        """
        scan = _Scan(self, folder, search_path or self.search_path, None)
        scan.takes_system_programs = not by_library
        scan.command(list(argv))
        return scan.keys, scan.outputs | (scan.found - scan.keys)

    def keys_in_sandbox(self, argv: Sequence[str], env: Mapping[str, str]) -> set[str]:
        """What a command in a local sandbox leads to. Nothing reports from there, so Python is read too."""
        search_path = env.get("PATH") or f"{os.path.dirname(sys.executable)}:{_SYSTEM_PATH}"
        scan = _Scan(
            self, self.files.root, search_path, list(filter(None, env.get("PYTHONPATH", "").split(":")))
        )
        scan.command(list(argv))
        return scan.keys

    def keys_of_code(self, sources: Iterable[str]) -> set[str]:
        """What Python code imports and names, without running it."""
        scan = _Scan(self, self.files.root, self.search_path, [])
        for source in sources:
            scan.python(source, self.files.root)
        return scan.keys

    def digest(self, name: str, place: str) -> str:
        path = self.files.absolute(place) if place else shutil.which(name, path=self.search_path)
        if path is None:
            return MISSING
        if _PYTHON.fullmatch(name):
            return "python"
        text = _text_of(path)
        if text.startswith("#!") and "python" in text[:300]:
            # An installer writes the path of its own Python there.
            return hashlib.sha256(text.partition("\n")[2].replace(sys.prefix, "").encode()).hexdigest()
        return self.files.digest(os.path.abspath(path))


class _Scan:
    """Follows a command line to its programs, the files that it names, and what those name in turn."""

    def __init__(
        self, programs: Programs, folder: str, search_path: str, python_path: list[str] | None
    ) -> None:
        """`python_path` is that of a sandbox, and None for a subprocess."""
        self.keys: set[str] = set()
        # Named where an output goes, and met in a folder or by a pattern.
        self.outputs: set[str] = set()
        self.found: set[str] = set()
        # A library runs the likes of `uname` to learn which machine this is.
        self.takes_system_programs = True
        self._programs, self._files, self._libraries = programs, programs.files, programs.libraries
        self._folder = folder
        self._search_path = search_path
        self._python_path = python_path or []
        self._python_reports = self._is_on_host = python_path is None
        self._seen: set[object] = set()

    def command(self, words: list[str]) -> None:
        while words and (os.path.basename(words[0]) in _WRAPPERS or re.match(r"\w+=|-", words[0])):
            del words[0]
        if not words:
            return
        name, arguments = os.path.basename(words[0]), words[1:]
        if _PYTHON.fullmatch(name):
            options = itertools.takewhile(lambda word: word.startswith("-"), arguments)
            self._python_reports &= not any(map(_UNHEARD.fullmatch, options))
        if name == "cd" and arguments and os.path.isdir(target := os.path.join(self._folder, arguments[0])):
            self._folder = os.path.normpath(target)
            return
        self._program(words[0])
        if name in _RECIPES:
            self._file(_RECIPES[name], self._folder, is_run=True)
        for before, word in itertools.pairwise(words[:200]):
            is_script = before.startswith("-") and before.endswith("c")
            if is_script and name in _SHELLS:
                self._shell(word, self._folder)
            elif is_script and _PYTHON.fullmatch(name):
                self.python(word, self._folder)
            elif before == "-m" and not self._python_reports:
                self._import(word, self._folder)
            elif len(word) < 1000:
                option, _, path = word.rpartition("=")
                self._file(path, self._folder, is_run=before == words[0] or "." in word)
                if (name == "tee" or _OUTPUT_OPTION.fullmatch(option or before)) and path[:1] not in "-":
                    self._output(path)
                elif path and not _PYTHON.fullmatch(name) and name not in _NOT_READERS:
                    self._tree(os.path.normpath(os.path.join(self._folder, path)))

    def _output(self, word: str) -> None:
        path = os.path.normpath(os.path.join(self._folder, word))
        if self._files.counts(path) and not os.path.isdir(path) and "$" not in word:
            self.outputs.add(self._files.place(path))

    def _tree(self, top: str) -> None:
        """Counts a folder that a program is given."""
        files = self._files
        if self._is_on_host and os.path.isdir(top) and files.counts(top) and not files.is_wide(top):
            paths = list(itertools.islice(files_under(top), _MOST_LISTED + 1))
            if len(paths) > _MOST_LISTED:
                self.keys.add(files.place(top))
            else:
                self._meet(paths, {top, *map(os.path.dirname, paths)})

    def _meet(self, paths: Iterable[str], folders: Iterable[str]) -> None:
        files = self._files
        self.found.update(files.place(path) for path in paths if files.counts(path))
        narrow = (folder for folder in folders if files.counts(folder) and not files.is_wide(folder))
        self.found.update(files.place(folder) + LISTING for folder in narrow)

    def _expand(self, word: str, home: str) -> None:
        """Counts what a word with variables or wildcards may stand for. `home` is the script's folder."""
        rest = re.sub(r"^\$\w+/", "", word)
        pattern = _EXPANSION.sub("*", rest)
        if not re.search(r"\w", pattern) or ("*" not in pattern and pattern == word):
            return
        for start in {home, self._folder}:
            matches = glob.glob(os.path.join(glob.escape(start), pattern))
            paths = [os.path.normpath(path) for path in matches if os.path.isfile(path)]
            if pattern == rest:
                for path in paths:
                    self._file(path, start, is_run=True)
            if "*" in pattern and self._is_on_host:
                self._meet(paths, map(os.path.dirname, paths))

    def _program(self, word: str) -> None:
        if _PYTHON.fullmatch(name := os.path.basename(word)):
            return
        path = self._locate(word, self._folder) if "/" in word else shutil.which(word, path=self._search_path)
        if not self.takes_system_programs and (path is None or path.startswith(_SYSTEM)):
            return
        if path is None:
            if self._is_on_host and re.fullmatch(r"[\w./+-]+", word) and not self._seen:
                place = (
                    self._files.place(os.path.abspath(os.path.join(self._folder, word)))
                    if "/" in word
                    else ""
                )
                self.keys.add(read_key("program", name, place))
            return
        path = os.path.abspath(path)
        usual = shutil.which(name, path=self._programs.search_path)
        is_there = usual is not None and os.path.samefile(usual, path)
        self.keys.add(read_key("program", name, "" if is_there else self._files.place(path)))
        if (
            not self._script(os.path.realpath(path), _text_of(path))
            and name not in _SHELLS
            and self._is_on_host
        ):
            self._code_under(self._folder)

    def _file(self, word: str, folder: str, *, is_run: bool) -> None:
        if word.endswith(_RECORDS) and self._is_on_host:
            self._output(os.path.join(folder, word))
        if (path := self._locate(word, folder)) and self._files.place(path).startswith(SCRIPTS):
            self._program(path)
        elif path and self._files.counts(path):
            self.keys.add(self._files.place(path))
            if is_run and not is_dotenv(os.path.basename(path)):
                self._script(path, _text_of(path), is_named=True)

    def _script(self, path: str, text: str, *, is_named: bool = False) -> bool:
        """Follows a file that may be a script, and says whether it is Python."""
        first, folder = text.partition("\n")[0], os.path.dirname(path)
        is_python = path.endswith(".py") or (first.startswith("#!") and "python" in text[:300])
        if path in self._seen or not text:
            return is_python
        self._seen.add(path)
        if is_python:
            self.python(text, folder)
        elif path.endswith((".sh", ".bash")) or (first.startswith("#!") and first.endswith("sh")):
            # A script of the system's names half of the system.
            if is_named or not path.startswith(_SYSTEM):
                self._shell(text, folder)
                self._named_in(text, folder)
                self._code_under(folder)
        elif first.startswith("#!") or path.endswith(OTHER_CODE_ENDINGS):
            self._variables(_LOOKUP.findall(text))
            for module, ending in itertools.product(set(_RELATIVE_IMPORT.findall(text)), _IMPORT_ENDINGS):
                self._file(module.removesuffix(".js") + ending, folder, is_run=True)
            self._named_in(text, folder)
            self._code_under(folder)
        return is_python

    def _is_there(self, value: str) -> bool:
        return bool(re.fullmatch(r"[\w./-]+", value)) and os.path.exists(os.path.join(self._folder, value))

    def _variables(self, names: Iterable[str]) -> None:
        if self._is_on_host:
            self.keys.update(
                read_key("variable", name) for name in names if Variables.counts(name, by_library=True)
            )

    def _shell(self, script: str, home: str) -> None:
        self._seen.add(script)
        self._variables(names := re.findall(r"(?:\$\{?|\bprintenv +)([A-Za-z_]\w*)", script))
        script = re.sub(r"(?m)^\s*#.*", "", script)
        given = {name: os.environ.get(name, "") for name in names if self._is_on_host}
        values = {name: path for name, path in given.items() if self._is_there(path)}
        values |= {"HOME": "~", **dict(_ASSIGNMENT.findall(script))}
        script = _EXPANSION.sub(lambda found: values.get(name := found[1] or found[2], f"${name}"), script)
        script = "\n".join([_SUBSTITUTION.sub("$_", script), *_SUBSTITUTION.findall(script)])
        folder = self._folder
        for line in _COMMAND_END.split(script):
            words = []
            for word in _SHELL_WORD.findall(line):
                plain = word.lstrip("> ").strip("\"'")
                plain = os.path.expanduser(plain) if self._is_on_host and plain.startswith("~/") else plain
                if word.startswith(">"):
                    self._output(plain)
                else:
                    words.append(plain)
                    if words[0] not in _NOT_READERS:
                        self._expand(plain, home)
            if words == ["cd", "$_"]:
                words[1] = home
            self.command(words)
            if self._folder != folder:
                # The cd may have been a subshell's, or in a branch that is not taken.
                moved, self._folder = self._folder, folder
                self.command(words)
                self._folder = moved
        self._folder = folder

    def python(self, source: str, folder: str) -> None:
        if self._python_reports:
            return
        self._named_in(source, folder)
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError, RecursionError):
            return
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._import(alias.name, folder)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                for alias in node.names:
                    self._import(f"{node.module}.{alias.name}", folder)

    def _import(self, name: str, folder: str) -> None:
        """Counts an import: a package of plain source whole, and an installed one with its requirements."""
        parts = name.split(".")
        if parts[0] in sys.stdlib_module_names:
            return
        steps = (".".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        found = [(step, self._libraries.find(step, [folder, *self._python_path])) for step in steps]
        top, spec = next(((step, spec) for step, spec in found if spec and spec.origin), found[0])
        if spec is None or not spec.origin or spec.origin in self._seen:
            return
        origin = os.path.abspath(spec.origin)
        self._seen.add(spec.origin)
        if package := self._libraries.packages.owner(origin):
            self._package(package, frozenset())
        if not self._libraries.is_source(origin):
            return
        home = os.path.dirname(origin)
        for path in sorted(files_under(home)) if spec.submodule_search_locations else [origin]:
            if path.endswith(".py"):
                inner = path[len(home) : -3].removesuffix("/__init__").replace("/", ".")
                self.keys.update(self._libraries.keys_of_module(top + inner * (path != origin), path))
                self.python(_text_of(path), folder)
            else:
                self.keys.add(self._files.place(path))

    def _package(self, package: Package, extras: frozenset[str]) -> None:
        if (package, extras) not in self._seen and package.name != "proveout":
            self._seen.add((package, extras))
            self.keys.add(self._libraries.key_of_package(package))
            for name, its_extras in package.requirements(extras):
                if needed := self._libraries.packages.named(name, [package.folder, *sys.path]):
                    self._package(needed, its_extras)

    def _named_in(self, text: str, folder: str) -> None:
        for redirection, word in set(_PATH_LIKE.findall(text)):
            if not redirection:
                for start in {folder, self._folder}:
                    # What comes before a slash may have been computed, as in "$HERE/prompt.txt".
                    for path in {word, word.partition("/")[2]}:
                        self._file(path, start, is_run=True)

    def _code_under(self, folder: str) -> None:
        files = self._files
        is_shared = files.is_wide(folder) or folder.endswith("/bin")
        if files.relative(folder) or (files.counts(folder) and not is_shared):
            self.keys.add(files.place(folder) + OTHER_CODE)

    @staticmethod
    def _locate(word: str, folder: str) -> str | None:
        path = os.path.normpath(os.path.join(folder, word))
        return path if os.path.isfile(path) else None


def _text_of(path: str) -> str:
    """A script's text. Empty for a file that is no script."""
    try:
        with open(path, "rb") as file:
            start = file.read(1024)
            return "" if b"\0" in start else (start + file.read(_LARGEST_SCRIPT)).decode(errors="replace")
    except OSError:
        return ""


def presumed_keys(pieces: Iterable[Piece], programs: Programs, variables: Variables) -> set[str]:
    """What code may use outside the project, going by its text, for stored attempts with no record."""
    files, libraries = programs.files, programs.libraries
    texts = [ast.unparse(piece.node) for piece in pieces]
    keys = set()
    for key in programs.keys_of_code(texts):
        kind, name, place = split_key(key)
        path = ""
        if kind == "module":
            found = None if place else libraries.find(name)
            path = os.path.abspath(found.origin) if found and found.origin else files.absolute(place)
        elif kind == "file":
            path = files.absolute(name.removesuffix(OTHER_CODE))
        # Of the project's own files, the attempts do have a record.
        if not (path and files.relative(path)):
            keys.add(key)
            if kind == "module" and path.endswith(".py"):
                texts.append(files.source(path).decode(errors="replace"))
    names = {name for text in texts for name in _QUOTED_NAME.findall(text)}
    if any(split_key(key)[0] == "package" for key in keys):
        names.update(name for vendor in COMMON_VENDORS for name in vendor.url_variables)
    keys.update(read_key("variable", name) for name in names if variables.counts(name, by_library=False))
    return keys.union(variables.keys_of_file(".env"))
