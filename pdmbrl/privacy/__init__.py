"""Budgets, mechanisms and their accounting. This package knows no reinforcement learning."""
