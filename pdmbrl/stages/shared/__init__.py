"""What several stages use, and the longer parts of single ones."""
