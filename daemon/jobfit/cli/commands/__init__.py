"""One file a command: parse, call, print. `main.COMMANDS` lists them."""
