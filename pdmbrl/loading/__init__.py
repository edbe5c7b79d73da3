"""Opening a release of any version, and its world model for other programs."""
