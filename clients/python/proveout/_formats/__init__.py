"""Readers of users' files: cases, labels and Harbor tasks."""
