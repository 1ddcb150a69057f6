"""What is known about ROCm: GPUs, build stamps, indexes and which packages come from them."""
