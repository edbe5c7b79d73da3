"""Non-private MOPO and private cloning, wired from the same parts as the main method."""
