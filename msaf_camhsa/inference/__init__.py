"""The analysis of one track: the algorithm registry, the pipeline, song splitting and the per-track cache."""
