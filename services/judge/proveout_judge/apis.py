"""What a judge's request makes use of, and what to drop if a server refuses it."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from proveout_common.model_apis.client import Client
from proveout_common.model_apis.rejections import OUTPUT_WORDS, Rejection
from proveout_common.model_apis.wording import Wishes
from proveout_judge.prompts import ANSWER_SCHEMA, Prompt

_SYSTEM_WORDS = re.compile(r"system (?:role|message|prompt)|'system'|developer instruction")
_PROBE_TOKENS = 16


@dataclass(frozen=True)
class Features:
    """What a request makes use of. A server that refuses one is asked again without it."""

    output: Literal["schema", "json", "text"] = "schema"
    temperature: bool = True
    system_role: bool = True
    # The usual token limit. Without it: max_completion_tokens for OpenAI, a lower limit for Anthropic.
    max_tokens: bool = True


def request_body(client: Client, prompt: Prompt, features: Features) -> bytes:
    # Grading has no limit unless the API needs one: a reasoning model could spend it all before it answers.
    limit = (16000 if features.max_tokens else 4096) if client.api == "messages" else None
    wishes = Wishes(
        output=features.output,
        schema=ANSWER_SCHEMA,
        schema_name="judgement",
        temperature=0 if features.temperature else None,
        max_tokens=_PROBE_TOKENS if prompt.is_probe else limit,
        has_newer_limit=not features.max_tokens,
    )
    system, user = prompt.system, prompt.user
    if not features.system_role:
        system, user = "", f"{system}\n\n{user}"
    return client.body(system, [client.wording.user(user)], client.wording.parameters(wishes))


def plainer(features: Features, rejection: Rejection) -> Features:
    """Drops what the server complained of or, if it named nothing, all that is optional."""
    words = rejection.detail[:2000].lower()
    if features.temperature and "temperature" in words:
        return replace(features, temperature=False)
    if features.max_tokens and "max_tokens" in words:
        return replace(features, max_tokens=False)
    if features.output != "text" and OUTPUT_WORDS.search(words):
        return replace(features, output="json" if features.output == "schema" else "text")
    if features.system_role and _SYSTEM_WORDS.search(words):
        return replace(features, system_role=False)
    return replace(features, output="text", temperature=False)
