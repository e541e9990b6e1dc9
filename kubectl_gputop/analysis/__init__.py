"""Joins samples to pods and nodes, and sums them up. It does no I/O, except through a History that it is given."""
