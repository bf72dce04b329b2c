"""What counts as the URL of a server."""

from urllib.parse import SplitResult, urlsplit


def split_web_url(url: str) -> SplitResult | None:
    """None unless it is http or https, with a host, and with a usable port if it has one."""
    try:
        parts = urlsplit(url)
        return parts if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 else None
    except ValueError:
        return None
