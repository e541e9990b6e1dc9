"""Frozen types and errors. Times are Unix seconds, and None is unknown."""
