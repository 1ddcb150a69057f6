"""torch's own rules, and those of each accelerator that it is built for."""
