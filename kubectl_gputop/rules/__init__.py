"""The rules that turn a snapshot into findings, with a module for each family. `catalog.py` lists them."""
