import re


def slugify(title):
    """The part of an address that stands for a title."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
