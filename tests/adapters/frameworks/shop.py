"""The tools under test. Refunds are kept in a file, so that a server in another process can make them."""

import json
from pathlib import Path


class Shop:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    @property
    def refunds(self):
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]

    def make_tools(self, asynchronous=False):
        def get_order(order: int) -> str:
            """Look an order up."""
            return f"order {order} is paid"

        def refund(order: int, amount: int) -> str:
            """Pay an order back."""
            with self.path.open("a") as file:
                print([order, amount], file=file)
            if order == 13:
                raise TimeoutError("the bank did not reply")
            return f"refunded {amount}"

        if not asynchronous:
            return [get_order, refund]
        refund_sync = refund

        async def refund(order: int, amount: int) -> str:
            """Pay an order back."""
            return refund_sync(order, amount)

        return [get_order, refund]
