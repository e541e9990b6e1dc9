"""Lists and watches Kubernetes objects, reads a metrics source, and freezes the two into a Snapshot."""
