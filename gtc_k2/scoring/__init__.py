"""Error rates, and voting among the transcripts of several sources."""
