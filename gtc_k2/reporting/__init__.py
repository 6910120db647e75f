"""An experiment's HTML report, its table of results, and statistics of its pseudo-labels."""
