"""Experiment folders, checkpoints, settings derived from the data, and the process group."""
