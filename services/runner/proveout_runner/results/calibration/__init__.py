"""Measures a judge against labels, and draws the attempts to label."""
