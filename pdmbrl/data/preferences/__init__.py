"""Preference records: their in-memory types, and readers for every layout."""
