"""What earlier releases stored, and how they read data. No other module knows those forms."""
