"""Shared by the tests of the adapters that wrap tools."""

import functools


def make_async(function):
    @functools.wraps(function)
    async def call_async(*args, **kwargs):
        return function(*args, **kwargs)

    return call_async
