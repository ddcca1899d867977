"""Synthesize training audio and the demo song."""
