"""A verified file: from the mirror, from upstream, or built again."""
