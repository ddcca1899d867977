"""Patches to MSAF, grouped by the versions that need them. docs/repairs.md lists them.

A patch turns a crash, a lost result or another file's result into the right result, or connects the plugin's settings
and features to MSAF's entry points. It never changes what a built-in algorithm computes from given samples.
"""
