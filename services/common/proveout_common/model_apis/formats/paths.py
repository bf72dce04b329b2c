"""The paths of each format. It imports nothing heavy, since a worker asks it of every HTTP request."""

import json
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
# These name a model, and are free.
_FREE = re.compile(
    r"(?:/count[_-]tokens|/input_tokens|:countTokens|/(?:de)?tokenize|/moderations|/api/show)/?\Z"
)
# Bedrock and Google name the model in the path.
_OF_A_MODEL = re.compile(r"/model/.+/(?:invoke|converse)[\w-]*/?\Z|/(?:models|endpoints)/[^/]+:\w+/?\Z")


def may_ask_a_model(url: str, body: bytes) -> bool:
    """Whether a POST that is of no known format names a model, as one for an image or a transcript does."""
    path = path_of(url)[-2000:]
    if _FREE.search(path):
        return False
    if _OF_A_MODEL.search(path) or "/openai/deployments/" in path:
        return True
    if b'"model"' not in body:
        return False
    if body.startswith(b"--"):
        return b'; name="model"' in body
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and isinstance(fields.get("model"), str)


def recognise(method: str, url: str) -> str:
    """The format that a request's path suggests, or "". Only its body can confirm that."""
    found = _ENDINGS.search(path_of(url)[-40:]) if method.upper() == "POST" else None
    return (found and found.lastgroup) or ""


def path_of(url: str) -> str:
    """A URL without its query. Some clients escape the colon before Google's method."""
    return url.partition("?")[0].partition("#")[0].replace("%3A", ":")
