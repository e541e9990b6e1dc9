"""Tells the cause of a failure from its consequences."""
