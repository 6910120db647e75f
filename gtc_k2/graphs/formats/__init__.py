"""Graphs, confusion networks, N-best lists and lexicons as text files. docs/formats.md describes each."""
