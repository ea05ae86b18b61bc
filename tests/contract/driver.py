"""How the contract suite talks to an entry point."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import ledger
from tests.contract.bank import current_customer

_call_numbers = itertools.count()


@dataclass
class Turn:
    """What came of one tool call by the model."""

    result: str | None  # what the model was given; None if the framework paused instead
    resume: Callable[..., Turn]  # continues from the state saved at this call, with any changed arguments

    @property
    def is_held(self):
        return self.result is None or "awaiting_approval" in self.result


class Driver(ExitStack):
    """One entry point, with the bank's tools behind it. Subclasses implement `bind` and `call_tool`."""

    replays = False  # whether `Turn.resume` replays the same call; otherwise the model makes it again

    def __init__(self, home, agent_name, bank):
        super().__init__()
        self.home, self.agent_name, self.bank = home, agent_name, bank
        self.restart()

    def restart(self):
        """Discard the connection and the gate, as a new process would. The framework's saved state remains."""
        self.close()
        self.bind(self.enter_context(ledger.connect(self.home)).agent(self.agent_name))

    def bind(self, agent):
        """Gate the bank's tools with `agent`."""
        raise NotImplementedError

    def call_tool(self, conversation, tool, arguments, call_id):
        """Have the model make one call, later in `conversation` than any before. With None, in a run of its own."""
        raise NotImplementedError


class Customer:
    """Makes calls in one conversation, with that customer in the tools' context."""

    def __init__(self, driver, name, *, is_named=True):
        self.name, self._driver = name, driver
        self._conversation = f"{driver.agent_name}/{name}" if is_named else None

    def call(self, tool, call_id=None, **arguments):
        call_id = call_id or f"call_{next(_call_numbers)}"
        return self._run_turn(lambda: self._driver.call_tool(self._conversation, tool, arguments, call_id))

    def _run_turn(self, make_turn):
        with current_customer.set(self.name):
            try:
                turn = make_turn()
            except TimeoutError as error:  # some frameworks let a tool's exception through
                return Turn(str(error), lambda: self._run_turn(make_turn))
        return Turn(turn.result, lambda **changes: self._run_turn(lambda: turn.resume(**changes)))
