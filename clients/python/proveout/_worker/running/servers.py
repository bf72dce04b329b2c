"""Tells a server that an agent's result may rest on from a model's, or a collector of telemetry.

Only what is sent counts, never a host's name. Whatever is not recognised is such a server.
"""

import re
from collections.abc import Mapping

# What a client asks of a model's server beside its output.
_ABOUT_MODELS = {
    "GET": re.compile(r"/v1(?:beta)?/models(?:/.*)?\Z|/api/tags\Z"),
    "POST": re.compile(
        r"(?:/messages/count_tokens|/responses/input_tokens|:countTokens|/v1/moderations|/api/show)\Z"
        r"|/model/.+/count-tokens\Z"
    ),
}
# These say by themselves that a model is asked, where the body was not seen.
_OF_A_MODEL = re.compile(r"(?:/chat/completions|/v1/(?:messages|responses|embeddings))/?\Z")
# OTLP, and the tracing of OpenAI Agents, Langfuse and Sentry.
_TELEMETRY = re.compile(r"(?:/v1/traces(?:/ingest)?|/api/public/ingestion|/api/\d+/envelope)/?\Z")
# An API of the user's may have these paths too.
_OTHER_OTLP = re.compile(r"/v1/(?:metrics|logs)\Z")
_LANGSMITH = re.compile(r"(?:/runs/(?:batch|multipart)|/info)\Z")


def server_of(method: str, address: str, headers: Mapping[str, str], *, is_read: bool) -> str:
    """The origin of a request that is no model's, or "" if no result can rest on its answer.

    `address` has no query, and `headers` are in lower case. `is_read`: its body was seen.
    """
    scheme, _, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    method, path = method.upper(), (slash + path)[-300:].replace("%3A", ":")
    is_harmless = (
        (method in _ABOUT_MODELS and _ABOUT_MODELS[method].search(path))
        or (headers.get("user-agent", "").startswith("langsmith-") and _LANGSMITH.search(path))
        or (method == "POST" and _TELEMETRY.search(path))
        or (headers.get("content-type") == "application/x-protobuf" and _OTHER_OTLP.search(path))
        or (method == "POST" and not is_read and _OF_A_MODEL.search(path))
    )
    return "" if is_harmless else f"{scheme}://{host}"
