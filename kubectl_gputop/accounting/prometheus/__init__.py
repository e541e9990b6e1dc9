"""Reads from Prometheus what each pod held and used over a past period."""
