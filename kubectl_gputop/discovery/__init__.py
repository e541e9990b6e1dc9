"""Turns Kubernetes objects into the model's pods, jobs and nodes. It sends no requests.

`pods`, `workloads` and `nodes` each read one object. `trees` arranges pods and workloads into trees, and `jobs`
builds a job from each tree. What is particular to a job kind is in its adapter, in `kinds`.
"""
