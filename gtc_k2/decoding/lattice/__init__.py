"""Decoding with k2 over the graph HLG."""
