"""How much memory will this job need?"""
