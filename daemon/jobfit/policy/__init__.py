"""What may we do about it?"""
