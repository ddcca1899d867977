"""Decodes beats, bars, tempo and meter from the detector's logits."""
