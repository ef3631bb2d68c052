"""The process that holds the engine and answers Fit."""
