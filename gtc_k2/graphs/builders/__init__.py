"""Builders of label graphs: the lexicon, wildcards, choices, concatenation and composition."""
