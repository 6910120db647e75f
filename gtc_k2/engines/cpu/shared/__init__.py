"""The fused engine for a graph that the whole batch shares."""
