"""`image`: an OCI image straight from a lock. `maker.py` has the order of the steps."""
