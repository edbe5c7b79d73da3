"""All that needs `transformers`: the encoder, text rewards, scoring and alignment."""
