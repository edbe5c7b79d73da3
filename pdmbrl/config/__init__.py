"""Typed settings of each command. Nothing here imports torch or Hydra."""
