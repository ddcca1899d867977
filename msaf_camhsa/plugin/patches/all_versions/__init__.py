"""The patches that MSAF 0.1.80, 0.3 and 1.0 all need, one module per area."""
