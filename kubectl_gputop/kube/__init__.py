"""Talks to the API server: it logs in as kubectl would, and discovers, lists, watches and executes."""
