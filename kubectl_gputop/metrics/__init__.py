"""Reads GPU samples from Prometheus, from the exporters' own pages, or from nvidia-smi in a pod."""
