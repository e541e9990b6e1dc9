"""How a job that runs is doing: its vitals, its progress and its ranks' stacks."""
