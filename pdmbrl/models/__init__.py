"""The networks and what is built from them: world model, policy, reward model."""
