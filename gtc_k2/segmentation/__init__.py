"""Long recordings and their loose transcripts, as cuts to train on."""
