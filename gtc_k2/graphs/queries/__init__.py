"""What can be asked of one graph: sums over its paths, its best and random sequences, and its oracle error."""
