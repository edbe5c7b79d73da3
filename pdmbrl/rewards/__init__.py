"""Preferences in, a released reward model out."""
