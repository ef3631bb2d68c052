"""Where loads of environment modules are written down."""
