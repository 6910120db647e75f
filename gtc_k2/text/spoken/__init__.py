"""Spoken forms: the weighted readings of written text. The field calls this text normalisation, or verbalization."""
