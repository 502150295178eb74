"""`repro reduce`: shrink a scenario to what its symptom needs. docs/reduce.md is the manual."""
