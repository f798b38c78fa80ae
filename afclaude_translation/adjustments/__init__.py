"""Edits that get a request past a deployment's refusal.

An `Adjustment` (in `actions`) is one edit, as data that can be stored. `rejections` finds one from
the wording of an error, with the `handlers`. When the wording is unknown, `experiment` tries those
in `candidates`. `lessons` says for which later requests an adjustment holds.
"""
