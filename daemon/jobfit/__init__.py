"""Right-sizing for Slurm clusters. Every module is private: the command line and gRPC are the interface."""
