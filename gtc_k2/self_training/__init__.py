"""Pseudo-labelling by one or more teachers, and the pipeline from seed model to student."""
