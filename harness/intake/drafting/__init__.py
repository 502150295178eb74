"""Turn findings into the files of a scenario. Everything here is pure."""
