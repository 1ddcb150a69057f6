"""Choosing one file per package, on metadata alone. All I/O is behind `Catalogue`."""
