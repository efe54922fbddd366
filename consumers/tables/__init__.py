"""The clean tables: events, sessions and people, derived from the archive and kept beside it."""
