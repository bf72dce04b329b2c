"""Decides which attempt starts when. Pure: no clock, no I/O."""
