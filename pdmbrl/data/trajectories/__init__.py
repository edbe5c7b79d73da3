"""Logged trajectories: every format's reader, and where episodes end."""
