"""Static analysis of a command line: which commands would run, and which files they touch. It is not a sandbox."""
