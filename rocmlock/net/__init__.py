"""HTTP, shared by the index client and the read-only mirror."""
