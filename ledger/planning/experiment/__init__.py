"""Simulated agents, each a process, work through the real SDK and gates on one shared store.

design → workload → trial (process_pool, agent, store) → checker → analysis → report.
"""
