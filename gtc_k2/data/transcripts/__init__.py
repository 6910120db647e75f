"""Files of transcripts and timings: Kaldi text, trn, STM, CTM and TextGrid."""
