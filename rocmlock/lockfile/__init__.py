"""A lock, and the files of its folder."""
