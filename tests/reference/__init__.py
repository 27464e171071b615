"""Reference implementations and synthetic inputs that the tests check against, and that the benchmarks reuse."""
