"""The checks that bin/gpu-check runs."""
