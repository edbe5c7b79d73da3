"""Empirical privacy tests of the real training path. Nothing here is releasable."""
