"""Atomic writes, memory limits and the cache of compiled programs."""
