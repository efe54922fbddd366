"""Feeding the pipeline from another topic."""
