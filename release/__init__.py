"""What `make dist` packs, and how."""
