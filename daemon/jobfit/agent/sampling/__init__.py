"""Sampling the node's jobs, in a process of its own that the guard never waits for.

Each thing that is sampled is one file with a subclass of `source.Source`, and a line in `sampler.SOURCES`.
"""
