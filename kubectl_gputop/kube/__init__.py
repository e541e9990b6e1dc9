"""One connection to the API server, made as kubectl would make it."""
