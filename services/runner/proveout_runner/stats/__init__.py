"""Estimates from verdicts. The eval is the unit, since repeats of one eval are not independent."""
