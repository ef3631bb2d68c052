"""What all readers of files share, and the formats that belong to no scheduler."""
