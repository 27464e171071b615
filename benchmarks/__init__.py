"""Benchmarks of speed, memory and accuracy against baselines. Run `python -m benchmarks`."""
