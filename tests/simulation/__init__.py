"""Whole gateways in one process, on a virtual clock, against deployments with no sockets.

`scenario` draws a run from a seed. In it, `clients` talk over HTTP to the `gateways` of a `laptop`,
which talk to the `cloud`, while `faults` come and go. The clients and the cloud note in the
`account` what they meant, got and billed, and `checks` holds the gateways to that.

The account's rules are in `places` and `billing`. They take nothing from the product's code.
"""
