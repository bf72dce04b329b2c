"""Reads git patches: as numbered lines for people, as added text for checks, and to mask them."""

import base64
import codecs
import hashlib
import re
import string
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import Diff

_Mask = Callable[[bytes], bytes]

# With these, a parsed patch fits into one response.
_MOST_LINES = 1_000_000
_MOST_BYTES = 64 * 1024 * 1024

_FILE_START = b"diff --git "
_BINARY = b"\nGIT binary patch\n"
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})")
_ADDED_RUN = re.compile(rb"(?:^\+.*\n?)++", re.MULTILINE)
_OBJECTS = re.compile(rb"\nindex .*")
_NEW_OBJECT = re.compile(rb"^(index [0-9a-f]+\.\.)([0-9a-f]+)", re.MULTILINE)
_KINDS = {
    "+": views.PATCH_LINE_KIND_ADDED,
    "-": views.PATCH_LINE_KIND_REMOVED,
    " ": views.PATCH_LINE_KIND_SAME,
}
# The first character of a binary hunk's line says how many bytes the rest encodes.
_LENGTHS = (" " + string.ascii_uppercase + string.ascii_lowercase).encode()


class _File(NamedTuple):
    path: bytes
    header: bytes
    # The lines of its text hunks, each after a line feed.
    hunks: bytes
    is_binary: bool
    has_binary_content: bool


def parsed_patch(patch: bytes, diff: Diff, wanted: views.ViewRequest) -> views.Patch:
    """The patch as numbered lines, file by file, within the request's limits."""
    positions = {file.raw_path or file.path.encode(): at for at, file in enumerate(diff.files)}
    lines_left = min(wanted.most_lines, _MOST_LINES) if wanted.HasField("most_lines") else _MOST_LINES
    most = wanted.most_lines_of_a_file if wanted.HasField("most_lines_of_a_file") else _MOST_LINES
    bytes_left, parsed = _MOST_BYTES, views.Patch()
    for file in _files(patch):
        room = min(lines_left, most)
        # One byte past the limit, so that the last piece is either whole or known to be cut.
        head = file.hunks[: bytes_left + 1]
        pieces = head.split(b"\n", room + 1)[1:]
        lines = (pieces[:-1] if len(head) > bytes_left else pieces)[:room]
        shown = parsed.files.add(
            change=positions.get(file.path),
            header=_text(_OBJECTS.sub(b"", file.header)),
            is_binary=file.is_binary,
            has_binary_content=file.has_binary_content,
            added=file.hunks.count(b"\n+"),
            removed=file.hunks.count(b"\n-"),
            lines_left_out=file.hunks.count(b"\n") - len(lines),
        )
        _add_lines(shown, lines)
        lines_left -= len(lines)
        bytes_left -= sum(map(len, lines))
    return parsed


def additions(patch: bytes) -> Iterator[tuple[bytes, list[bytes] | None]]:
    """Each file's path with its runs of added lines, or with None if it is binary."""
    for file in _files(patch):
        runs = [run[1:].replace(b"\n+", b"\n") for run in _ADDED_RUN.findall(file.hunks + b"\n")]
        yield file.path, None if file.is_binary else runs


def mask_patch(patch: bytes, mask: _Mask, clean_files: Iterable[bytes]) -> bytes:
    """Masks a patch, in which binary files are deflated and so hide a secret from a plain search.

    The result still applies, unless the secret was in a text file's lines before the change.
    Decoding is slow, so contents that are known to be clean are not decoded.
    """
    if _BINARY not in patch:
        return mask(patch)
    clean = {_object_id(content) for content in clean_files}
    return b"".join(
        _mask_binary(part, mask, clean) if _BINARY in part else mask(part) for part in _split(patch)
    )


def _split(patch: bytes) -> Iterator[bytes]:
    """Cuts a patch before each file's header. Joined, the parts are the patch again."""
    start = 0
    while start < len(patch):
        end = patch.find(b"\n" + _FILE_START, start) + 1 or len(patch)
        yield patch[start:end]
        start = end


def _files(patch: bytes) -> Iterator[_File]:
    for part in _split(patch):
        if part.startswith(_FILE_START):
            text, binary, _content = part.removesuffix(b"\n").partition(_BINARY)
            header = text.partition(b"\n@@ ")[0]
            is_binary = bool(binary) or b"\nBinary files " in header
            yield _File(_path(header), header, text[len(header) :], is_binary, bool(binary))


def _path(header: bytes) -> bytes:
    """The path that a header names. The ledger records no renames, so it names one path twice."""
    names = header.partition(b"\n")[0].removeprefix(_FILE_START)
    name = names[len(names) // 2 + 1 :]
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name.removeprefix(b"b/")


def _add_lines(file: views.FilePatch, lines: Iterable[bytes]) -> None:
    old = new = 0
    for text in map(_text, lines):
        if kind := _KINDS.get(text[:1]):
            is_old, is_new = kind != views.PATCH_LINE_KIND_ADDED, kind != views.PATCH_LINE_KIND_REMOVED
            file.lines.add(kind=kind, text=text[1:], old_number=old * is_old, new_number=new * is_new)
            old, new = old + is_old, new + is_new
        elif hunk := _HUNK.match(text):
            old, new = int(hunk[1]), int(hunk[2])
            file.lines.add(kind=views.PATCH_LINE_KIND_HUNK, text=text)
        else:
            file.lines.add(kind=views.PATCH_LINE_KIND_NOTE, text=text)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def _mask_binary(file: bytes, mask: _Mask, clean: set[bytes]) -> bytes:
    header, _, body = file.partition(_BINARY)
    header = mask(header)
    new_object = _NEW_OBJECT.search(header)
    # The first hunk makes the new content, and the second, if there is one, the old.
    hunks = body.split(b"\n\n")
    for position, hunk in enumerate(hunks):
        known = position == 0 and new_object and new_object[2] in clean and hunk.startswith(b"literal ")
        if known or not hunk.strip():
            continue
        content = _decode(hunk)
        if content is not None and (masked := mask(content)) == content:
            continue
        if content is None or not hunk.startswith(b"literal "):
            return header + b"\nBinary files differ\n"
        hunks[position] = _encode(masked)
        if position == 0:
            header = _NEW_OBJECT.sub(rb"\g<1>" + _object_id(masked), header)
    return header + _BINARY + b"\n\n".join(hunks)


def _decode(hunk: bytes) -> bytes | None:
    try:
        lines = hunk.splitlines()[1:]
        return zlib.decompress(
            b"".join(base64.b85decode(line[1:])[: _LENGTHS.index(line[0])] for line in lines)
        )
    except (ValueError, IndexError, zlib.error):
        return None


def _encode(content: bytes) -> bytes:
    deflated = zlib.compress(content)
    pieces = (deflated[start : start + 52] for start in range(0, len(deflated), 52))
    lines = (bytes([_LENGTHS[len(piece)]]) + base64.b85encode(piece, pad=True) for piece in pieces)
    return b"\n".join([b"literal %d" % len(content), *lines])


def _object_id(content: bytes) -> bytes:
    digest = hashlib.sha1(b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest().encode()
