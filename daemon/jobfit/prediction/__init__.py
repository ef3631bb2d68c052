"""What will this job need?"""
