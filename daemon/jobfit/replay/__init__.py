"""Feeds a history to the engine and scores what it decides."""
