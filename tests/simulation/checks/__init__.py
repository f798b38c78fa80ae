"""What must hold after a run. The truth is the account, and never a gateway's own view."""

from . import caches, delivery, money, place, quality, verdicts

CHECKS = [
    check
    for module in (place, quality, delivery, money, caches, verdicts)
    for check in module.CHECKS
]
