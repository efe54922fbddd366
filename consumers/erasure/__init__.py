"""The list of erased people, and the filter that keeps their events out of everything that reads the topic."""
