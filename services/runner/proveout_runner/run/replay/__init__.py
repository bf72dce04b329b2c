"""Grades an attempt again from its stored turns, with no agent: for `regrade`, and where grading failed."""
