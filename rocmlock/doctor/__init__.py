"""The checks of whether a machine can run a lock. None changes anything.

Each returns a `Finding`, and `operations/doctor.py` has their order. `libraries.py` reads files
only through `loader.Files`, so it can judge an image as well as this machine.
"""
