"""Sequence-to-sequence speech models, such as Whisper, which write text and have no frame scores."""
