"""Hugging Face CTC models as recognisers."""
