"""Side-by-side timings against other libraries. Run `python -m benchmarks --help`."""
