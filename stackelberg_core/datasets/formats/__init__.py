"""Published benchmarks: their files, their tasks, and a module to start from."""
