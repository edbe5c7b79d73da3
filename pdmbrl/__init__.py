"""Differentially private model-based reinforcement learning from logged trajectories."""
