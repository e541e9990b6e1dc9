"""The frozen types that all layers share. Times are Unix seconds, names carry their unit, and None is unknown."""
