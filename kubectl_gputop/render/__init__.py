"""Turns a command's result into text: tables for people, and JSON, YAML and CSV for programs.

Each command has a module with its columns, its own items and its `View`. The live screen and `--sort-by` use the same
columns. `items` has the items that several commands share, and the CSV columns follow from the items.
"""
