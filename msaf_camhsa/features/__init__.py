"""Compute the networks' input features from samples."""
