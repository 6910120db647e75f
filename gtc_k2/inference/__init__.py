"""Recognisers: loading them, and decoding and aligning cuts with them."""
