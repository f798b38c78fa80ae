"""The whole gateway in one process, on a virtual clock, against deployments with no sockets.

`scenario` draws settings, clients and faults from a seed, and runs them. `cloud` plays the
deployments, which keep their own account. `checks` compares the outcome with that account.
"""
