"""Answers a command's question again and again, for `--refresh` and for waiting, with caches between the answers."""
