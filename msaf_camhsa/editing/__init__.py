"""Chorus selection, previews, loops and retargeting."""
