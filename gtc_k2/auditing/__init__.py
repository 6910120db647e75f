"""Finding the wrong words in a corpus's transcripts."""
