"""What a model is trained to minimise: CTC, LF-MMI, or a transducer's loss."""
