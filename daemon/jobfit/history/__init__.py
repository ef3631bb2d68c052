"""Brings history into the store, from files and from a live scheduler."""
