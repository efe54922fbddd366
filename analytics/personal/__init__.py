"""Whose ids are whose, and what is held under them. `export --user` and `erase` share it."""
