"""Profiles for people: in a terminal, as a page and as data."""
