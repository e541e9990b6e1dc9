"""Finding a Prometheus, and querying it for the latest samples and for history."""
