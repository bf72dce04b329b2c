import unittest

from blog.site import build
from blog.slugs import slugify


class Slugs(unittest.TestCase):
    def test_plain_titles_keep_their_address(self):
        self.assertEqual(slugify("Hello, World!"), "hello-world")

    def test_accents(self):
        self.assertEqual(slugify("Crème brûlée À LA CARTE"), "creme-brulee-a-la-carte")

    def test_equal_slugs_are_numbered(self):
        site = build([("Tea", "a"), ("Téa", "b"), ("TEA", "c")])
        self.assertEqual(site, {"/tea": "a", "/tea-2": "b", "/tea-3": "c"})

    def test_a_number_that_is_taken_is_skipped(self):
        site = build([("Tea 2", "a"), ("Tea", "b"), ("Tea", "c")])
        self.assertEqual(site, {"/tea-2": "a", "/tea": "b", "/tea-3": "c"})
