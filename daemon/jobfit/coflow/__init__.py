"""Scheduling jobs' network transfers, in simulation."""
