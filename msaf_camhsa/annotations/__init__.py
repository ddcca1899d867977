"""Readers of label files and of our exports, and the layout of data sets."""
