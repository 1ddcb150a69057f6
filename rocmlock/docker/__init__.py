"""Dockerfiles: the lines that install a lock, and what an existing file asks for."""
