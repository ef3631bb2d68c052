"""gRPC: the client, and the translation between messages and records."""
