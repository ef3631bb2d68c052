"""The schedulers, behind one interface."""
