"""Wheels and source archives: their names, metadata and GPU code."""
