"""Times commands in turn with their baselines, on real servers."""
