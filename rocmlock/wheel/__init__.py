"""Wheels and source archives: their names, metadata, zip structure and binaries."""
