"""The arrays, labels and weights that every graph is made of, and their conversion to k2's FSAs."""
