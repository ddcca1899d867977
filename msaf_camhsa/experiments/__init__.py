"""Comparisons and the two papers' protocols."""
