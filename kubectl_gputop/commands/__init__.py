"""One module for each command, with its query, its result type, and the function from one to the other."""
