"""Public facts about an environment: spaces, resets, termination rules and reference scores."""
