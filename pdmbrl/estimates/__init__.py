"""A released policy and records -> a private estimate of its value."""
