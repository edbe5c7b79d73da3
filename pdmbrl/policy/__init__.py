"""From released models to a policy. Nothing here reads records, so nothing here costs privacy."""
