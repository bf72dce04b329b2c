import unittest

import durations


class Parse(unittest.TestCase):
    def test_one_part(self):
        self.assertEqual(durations.parse("10m"), 600)
