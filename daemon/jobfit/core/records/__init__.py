"""The plain values that every layer shares. Unknown is None, never 0; times are Unix seconds."""
