"""From Lhotse cuts to batches of features and graphs."""
