"""This package turns a command's result into text: tables for people, and JSON, YAML and CSV for programs.

Each thing is defined once. `items` defines the keys of the documents, from which the CSV columns follow. `jobs`,
`instances`, `nodes`, `devices` and `history` define the tables' columns, which the live screen and `--sort-by` use too.
`views` says which of them each command prints.
"""
