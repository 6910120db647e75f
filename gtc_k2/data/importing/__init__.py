"""Cuts from what users have: a folder of audio, a Kaldi data folder, or a list of audio paths and transcripts."""
