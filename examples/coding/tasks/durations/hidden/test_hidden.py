import unittest

import durations


class Durations(unittest.TestCase):
    def test_one_part(self):
        self.assertEqual(durations.parse("45s"), 45)

    def test_parts_add_up(self):
        self.assertEqual(durations.parse("1d1h30m5s"), 91805)

    def test_nonsense_is_refused(self):
        for text in ("", "5 minutes", "1h30", "h", "-5s"):
            with self.assertRaises(ValueError, msg=text):
                durations.parse(text)

    def test_render(self):
        self.assertEqual([durations.render(n) for n in (5400, 3601, 0)], ["1h30m", "1h1s", "0s"])

    def test_round_trip(self):
        for seconds in range(0, 200_000, 997):
            self.assertEqual(durations.parse(durations.render(seconds)), seconds)
