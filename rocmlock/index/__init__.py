"""Package indexes: their pages, and metadata without a download."""
