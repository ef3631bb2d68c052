"""How long will this job run?"""
