"""Events in, actions out. No I/O and no clock."""
