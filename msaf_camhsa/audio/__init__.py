"""Decode files, bytes and arrays to samples."""
