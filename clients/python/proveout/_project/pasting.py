"""Names what pasting from a web page or a chat leaves in a file, which a parser's own words do not."""

import re

_QUOTED = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""


def pasted_mistake(text: str, line: int, *, quotes: bool = True) -> str:
    """For a line that a parser has refused. Without `quotes`, curly ones are no mistake. May be empty."""
    lines = text.split("\n", line)
    written = re.sub(_QUOTED, '""', lines[line - 1][:2000]) if 0 < line <= len(lines) else ""
    if written.startswith("```"):
        return "The data is inside a Markdown code fence. Remove the lines of backticks."
    if re.search(r"(?:^|[:=,-]) *[\xa0\u3000]|[\xa0\u3000] *[:=]", written):
        return "This line has a no-break or wide space where a plain space is needed. Type it again."
    if quotes and re.search(r"(?:^|[:=,\[{]) *[“”‘’]", written):
        return 'This line has curly quotes. Use straight ones, as in "text".'
    return ""
