"""Atomic writes, directory locks, hashing, cache keys, batches and progress bars."""
