"""From trajectories to a released world model."""
