"""Getting a verified wheel: from the mirror, by download, or by building it from source."""
