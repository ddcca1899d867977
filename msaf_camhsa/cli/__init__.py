"""The msaf-camhsa command."""
