"""Masks a git patch, in which binary files are deflated and so hide a secret from a plain search."""

import base64
import hashlib
import re
import string
import zlib
from collections.abc import Callable, Iterable

_Mask = Callable[[bytes], bytes]

_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_BINARY = b"\nGIT binary patch\n"
_NEW_OBJECT = re.compile(rb"^(index [0-9a-f]+\.\.)([0-9a-f]+)", re.MULTILINE)
# The first character of a line says how many bytes the rest encodes.
_LENGTHS = (" " + string.ascii_uppercase + string.ascii_lowercase).encode()


def mask_patch(patch: bytes, mask: _Mask, clean_files: Iterable[bytes]) -> bytes:
    """The result still applies, unless the secret was in a text file's lines before the change.

    Decoding is slow, so contents that are known to be clean are not decoded.
    """
    if _BINARY not in patch:
        return mask(patch)
    clean = {_object_id(content) for content in clean_files}
    return b"".join(
        _mask_binary(file, mask, clean) if _BINARY in file else mask(file)
        for file in _FILE_START.split(patch)
    )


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
