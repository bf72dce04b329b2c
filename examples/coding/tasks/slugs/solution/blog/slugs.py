import re
import unicodedata


def slugify(title):
    """The part of an address that stands for a title."""
    letters = (char for char in unicodedata.normalize("NFKD", title) if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9]+", "-", "".join(letters).lower()).strip("-")
