"""Search and forced alignment on an acoustic model's scores."""
