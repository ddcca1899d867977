"""Figures, colours, tables and the HTML player."""
