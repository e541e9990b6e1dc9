"""Reports as tables, documents and the live screen."""
