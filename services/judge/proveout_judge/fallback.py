"""What to ask a server that refused a request."""

import re
from dataclasses import replace

from proveout_common.model_apis.rejections import OUTPUT_WORDS, Rejection
from proveout_judge.apis import Features

_SYSTEM_WORDS = re.compile(r"system (?:role|message|prompt)|'system'|developer instruction")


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
