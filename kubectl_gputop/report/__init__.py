"""Pure functions that join jobs, nodes and samples, and judge them."""
