"""Lhotse manifests and Shar folders as utterances, and the labels that are stored on them."""
