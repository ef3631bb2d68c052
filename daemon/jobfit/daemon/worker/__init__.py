"""The process that makes every call to the store and to the scheduler."""
