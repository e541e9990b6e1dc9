"""The past: who held which GPUs, and what they did with them. Only `prometheus/` sends queries."""
