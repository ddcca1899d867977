"""Scores and comparison tables."""
