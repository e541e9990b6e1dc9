"""Sends HTTP requests to the API server and to Prometheus, with a limit on every wait and reply."""
