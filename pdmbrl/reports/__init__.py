"""Evaluation, comparison tables, plots and the privacy statement."""
