"""Reads machines outside Kubernetes, with nvidia-smi or HTCondor: locally, over SSH or from a file."""
