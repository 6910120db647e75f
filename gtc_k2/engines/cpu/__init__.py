"""The fused engine: forward-backward and Viterbi on the CPU, without a lattice. See docs/architecture.md."""
