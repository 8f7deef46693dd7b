"""The benchmarks and the safety checks. Their commands, programs and inputs lie in `bench` and `safety`."""
