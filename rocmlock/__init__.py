"""Hashed locks and a mirror for ROCm wheels. The command line is the only public interface."""
