"""Decides which attempts a run reuses and which it runs. Pure: values in, values out."""
