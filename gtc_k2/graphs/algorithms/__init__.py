"""Algorithms on arrays of arcs: epsilon removal, trimming, determinization and the CTC topology."""
