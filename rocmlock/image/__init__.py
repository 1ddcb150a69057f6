"""Putting a lock into a container image."""
