"""The optimizers of a train step."""
