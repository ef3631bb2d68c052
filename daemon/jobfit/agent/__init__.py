"""The node agent: it lets a job use all that it asked for, and guards the node against the overdrafts.

It runs as root on every node, so it uses the standard library and the tag. Only its sampler uses more:
nvidia-ml-py, and the two files that have its reports signed.
"""
