from blog.slugs import slugify


def build(pages):
    """Takes (title, body) pairs, oldest first. Returns each body by its address."""
    site = {}
    for title, body in pages:
        address = wanted = f"/{slugify(title)}"
        number = 1
        while address in site:
            number += 1
            address = f"{wanted}-{number}"
        site[address] = body
    return site
