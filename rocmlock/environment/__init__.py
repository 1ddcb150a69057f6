"""Comparing a virtual environment or wheel folder with a lock, and applying the difference."""
