"""kubectl gputop. The command line is the public interface; these modules are internal."""

__version__ = "0.3.0"
