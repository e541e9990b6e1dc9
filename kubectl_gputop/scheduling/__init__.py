"""Whether a gang would start, and why not: quotas, queues and nodes. It reads only a snapshot and `Lookups`."""
