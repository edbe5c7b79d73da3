"""Sensitive records: readers, validation and collection."""
