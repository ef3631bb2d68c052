"""How any result is shown: words for figures, tables, pages, pictures and files."""
