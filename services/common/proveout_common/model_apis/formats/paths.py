"""The paths of each format. It imports nothing heavy, since a worker asks it of every HTTP request."""

import re

# Only the end of a path counts: Azure, OpenRouter, LiteLLM and others put their own prefixes before it.
_ENDINGS = re.compile(
    r"""(?:
        (?P<chat> /chat/completions )
      | (?P<responses> /responses (?:/compact)? )
      | (?P<messages> /messages | :(?:streamR|r)awPredict | /invoke (?:-with-response-stream)? )
      | (?P<gemini> :(?:streamG|g)enerateContent )
      | (?P<converse> /converse (?:-stream)? )
      | (?P<embeddings> /embeddings | /api/embed | :embedContent | :batchEmbedContents )
      | (?P<ollama> /api/chat )
    )/?\Z""",
    re.VERBOSE,
)


def recognise(method: str, url: str) -> str:
    """The format that a request's path suggests, or "". Only its body can confirm that."""
    found = _ENDINGS.search(path_of(url)[-40:]) if method.upper() == "POST" else None
    return (found and found.lastgroup) or ""


def path_of(url: str) -> str:
    """A URL without its query. Some clients escape the colon before Google's method."""
    return url.partition("?")[0].partition("#")[0].replace("%3A", ":")
