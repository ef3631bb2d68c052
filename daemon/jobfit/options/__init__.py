"""The flags that commands share, each declared once."""
