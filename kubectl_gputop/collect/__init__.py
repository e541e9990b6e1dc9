"""Fetches one snapshot, or keeps it current."""
