"""From records to a release: one file a stage, and one runner. What stages have in common is in `shared/`."""
