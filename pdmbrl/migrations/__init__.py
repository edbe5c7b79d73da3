"""What earlier releases stored, and how they read data."""
