"""A real etcd, API server and Prometheus on loopback, with simulated GPUs. For tests, benchmarks and `make lab`."""
