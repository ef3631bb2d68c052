"""Running jobs: their samples, phases and zombies."""
