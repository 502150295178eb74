"""`repro verify`: does a bug reproduce before a change, and pass after it?"""
