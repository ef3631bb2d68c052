"""Who loads which modules."""
