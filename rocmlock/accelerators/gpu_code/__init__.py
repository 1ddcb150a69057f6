"""Finding out which GPUs the binaries in a wheel have code for."""
