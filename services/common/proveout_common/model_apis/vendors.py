"""Where each vendor's API is, and how it takes a key. A base URL is written as that vendor's SDK takes it."""

from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Vendor:
    name: str
    base_url: str
    key_variable: str

    def url(self, base_url: str) -> str:
        """Of Chat Completions, or of Messages."""
        base = urlsplit(base_url.strip() or self.base_url)
        path = base.path.rstrip("/")
        if self is ANTHROPIC:
            path = path.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
        else:
            path = path.removesuffix("/chat/completions") + "/chat/completions"
        return base._replace(path=path, fragment="").geturl()

    def headers(self, key: str) -> dict[str, str]:
        if self is ANTHROPIC:
            return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return {"authorization": f"Bearer {key}"} if key else {}

    def default_key_variable(self, base_url: str) -> str:
        """A vendor's key goes to another host only if the user names its variable."""
        host = urlsplit(base_url.strip() or self.base_url).hostname
        return self.key_variable if host == urlsplit(self.base_url).hostname else ""


OPENAI = Vendor("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
ANTHROPIC = Vendor("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY")
VENDORS = {vendor.name: vendor for vendor in (OPENAI, ANTHROPIC)}


def guess_vendor(base_url: str, model: str) -> Vendor:
    is_claude = model.startswith("claude")
    if not base_url:
        return ANTHROPIC if is_claude else OPENAI
    base = urlsplit(base_url.strip())
    path = base.path.rstrip("/")
    # OpenAI's SDK takes a base URL that ends in the version, and Anthropic's one that does not.
    is_anthropic = (
        base.hostname == "api.anthropic.com" or path.endswith("/anthropic") or (is_claude and not path)
    )
    return ANTHROPIC if is_anthropic else OPENAI
