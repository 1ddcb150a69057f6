"""Saying why: of a conflict, of a package that was held back, and of one that is there."""
