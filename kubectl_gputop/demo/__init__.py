"""A simulated cluster and its metrics."""
