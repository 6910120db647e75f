"""Tables and JSON lists of audio paths and transcripts."""
