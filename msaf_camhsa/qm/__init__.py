"""The QM Segmenter and its features, with GCCA and i-vectors."""
