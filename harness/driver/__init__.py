"""The driver: the only part of ours that runs steps inside the sandbox.

It takes a job file, starts processes, sends requests and writes down what it saw. It decides nothing.
It uses the standard library alone and relative imports, so that any Python from 3.9 on can run this
folder. Slow imports wait until a step needs them.
"""
