"""The tools that explain a cluster. Nothing else depends on them."""
