"""Making a wheel from source, once."""
