"""Decides where and when a request is sent, to keep caches and to stay within quotas.

Everything here is pure: the time is an argument, and nothing waits or sends.
"""
