"""Benchmarks of troupe against its peers. Start them with bench/run."""
