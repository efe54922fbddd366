"""The tracking plan's commands."""
