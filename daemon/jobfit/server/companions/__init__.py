"""Work around the core, each piece in a process of its own."""
