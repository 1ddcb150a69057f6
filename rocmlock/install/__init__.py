"""Putting locked wheels into folders and environments."""
