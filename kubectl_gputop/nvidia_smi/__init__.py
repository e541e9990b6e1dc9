"""Readers for the formats that nvidia-smi prints. They serve both `host` and `--source exec`."""
