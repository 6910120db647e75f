"""Search with a transducer whose predictor is stateless."""
