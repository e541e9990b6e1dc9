"""Machines outside Kubernetes: nvidia-smi and HTCondor, here, over SSH or from a file."""
