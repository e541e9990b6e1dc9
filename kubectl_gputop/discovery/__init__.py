"""Kubernetes objects to jobs and nodes."""
