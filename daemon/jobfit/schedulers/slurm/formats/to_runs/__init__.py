"""What sacct's rows mean. `stream` is the way in."""
