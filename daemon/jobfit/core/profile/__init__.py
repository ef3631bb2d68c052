"""Which profile did a finished run have, and which will a new job have?"""
