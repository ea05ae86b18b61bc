"""Imports are most of a hook call's time, so a server does them once and forks a child for each call.

The protocol, on a Unix socket:

1. The child sends READY_BYTE. Until then, the client can still handle the call itself.
2. The client sends the descriptors of its standard streams and working directory, then its environment, umask and
   parent pid.
3. The child sends the exit code for a failure, if that is not DENY_EXIT_CODE.
4. The child sends the exit code plus EXIT_FLAG.

Every call imports this module and `client`, so they use only standard modules that are quick to import.
"""

READY_BYTE = b"\1"
EXIT_FLAG = 0x80
