"""Typed settings of each command, checked as they are made. Nothing here imports torch or Hydra."""
