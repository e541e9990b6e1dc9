"""One function and one result type for each command. `live.py` repeats a command, and is the only place that caches."""
