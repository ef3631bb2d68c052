"""The agent on an HTCondor execute node, whose own configuration sets the limits."""
