uvicorn-log-level: info
# This flag takes any number of values, and has to come last.
served-model-name: short-name
