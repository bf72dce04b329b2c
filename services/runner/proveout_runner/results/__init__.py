"""Answers from stored attempts: listings, comparisons, versions and calibration."""
