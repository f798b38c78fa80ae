"""Repairs of the tool calls that some models deliver badly. `stage` has the rules.

The planner imports this package only for a model that may need it.
"""
