"""Tokenizers, which turn text into a model's token ids and back, and their lexicons."""
