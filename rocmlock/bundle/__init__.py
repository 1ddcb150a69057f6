"""Locks and all that they need, in one tar for a mirror across an air gap."""
