"""Choosing one file per package from metadata alone. All I/O is behind `Provider`."""
