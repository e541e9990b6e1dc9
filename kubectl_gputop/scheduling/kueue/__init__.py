"""Why Kueue holds a job, and what it would do with a new one."""
