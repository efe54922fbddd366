"""Erasing people: `run` lists them, `finishing` removes what is stored, and `again` does so after a restore."""
