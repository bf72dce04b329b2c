"""Where each vendor's API is, and how it takes a key. A base URL is written as that vendor's SDK takes it."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    name: str
    base_url: str
    key_variable: str
    # Where a conversation is posted, under the API's version.
    endpoint: str

    @property
    def url_variables(self) -> tuple[str, str]:
        """The first is that of the vendor's SDK. The second is LangChain's and LiteLLM's."""
        return f"{self.name.upper()}_BASE_URL", f"{self.name.upper()}_API_BASE"

    def home(self, environ: Mapping[str, str]) -> tuple[str, str]:
        """The URL that the key in `key_variable` is meant for, and the variable that gives it, if any."""
        for variable in self.url_variables:
            if url := environ.get(variable, "").strip():
                return url, variable
        return self.base_url, ""

    def headers(self, key: str) -> dict[str, str]:
        if self is ANTHROPIC:
            return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return {"authorization": f"Bearer {key}"} if key else {}


OPENAI = Vendor("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "/chat/completions")
ANTHROPIC = Vendor("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "/messages")
VENDORS = {vendor.name: vendor for vendor in (OPENAI, ANTHROPIC)}
