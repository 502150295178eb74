"""`repro doctor --exercise`: take a new runner through the path of real devices."""
