"""Transducer losses on label graphs, reduced to frame graphs that the engines take."""
