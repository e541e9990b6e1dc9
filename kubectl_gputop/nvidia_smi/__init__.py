"""Reads the formats that nvidia-smi prints, for both `host` and `--source exec`."""
