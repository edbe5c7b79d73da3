"""The one table reader, for trajectories, preferences and texts."""
