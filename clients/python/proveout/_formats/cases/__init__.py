"""Datasets of cases: `load_cases`, and a reader for each format."""
