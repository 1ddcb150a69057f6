"""Writing the Dockerfile lines that install a lock."""
