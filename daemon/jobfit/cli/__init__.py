"""The command line.

`main` finds the command and turns a fault into one line. Each file in `commands` parses, calls and prints.
They share `options` (flags), `inputs` (reading what the flags name), `outputs` (files) and `terminal`.
"""
