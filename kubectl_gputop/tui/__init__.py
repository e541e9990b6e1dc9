"""The interactive screen of `--refresh`. It shows the results that it is given, and fetches nothing."""
