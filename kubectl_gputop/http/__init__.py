"""HTTP with a limit on every wait and every reply, for the API server and for Prometheus alike."""
