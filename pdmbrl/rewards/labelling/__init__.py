"""Segments to label, the page that shows them, and simulated labellers."""
