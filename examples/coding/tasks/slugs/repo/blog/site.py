from blog.slugs import slugify


def build(pages):
    """Takes (title, body) pairs, oldest first. Returns each body by its address."""
    return {f"/{slugify(title)}": body for title, body in pages}
