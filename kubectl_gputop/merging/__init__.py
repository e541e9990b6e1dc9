"""Merges the answers of several clusters. Each has gone through the whole pipeline by itself."""
