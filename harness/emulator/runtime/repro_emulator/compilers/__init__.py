"""Compilers keep their front ends and passes. Only their generation of device code is stood in for."""
