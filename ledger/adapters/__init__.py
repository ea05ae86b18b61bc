"""The ledger in front of agents that were not written for it. Every adapter is a thin layer over `gate.ToolGate`."""
