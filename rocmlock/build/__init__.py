"""From sources to wheels."""
