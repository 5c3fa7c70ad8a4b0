"""Devices, hosts, the device pool, threads and caches."""
