"""The file of `doctor --bundle`: what gputop reads of a cluster, for a bug report or a test."""
