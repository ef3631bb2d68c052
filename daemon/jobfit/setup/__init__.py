"""What `jobfit setup` and `jobfit doctor` do on any scheduler."""
