"""The run folder: atomic writes, checkpoints and format versions."""
