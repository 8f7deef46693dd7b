"""The benchmarks: one module for each command, and `tools` for what they share."""
