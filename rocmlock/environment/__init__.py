"""Comparing a virtual environment or wheel folder with a lock, and applying the difference.

Start at `environment.py`: `Environment.plan` compares, and `Environment.apply` installs from
wheel folders whose hashes have been checked. Nothing here downloads anything.
"""
