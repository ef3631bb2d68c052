"""Brings a live scheduler's history into the store."""
