"""`@agent.gated`, behind pydantic's validation of its arguments."""

import asyncio
import functools

from pydantic import ValidationError, validate_call

import ledger
from tests.contract import suite
from tests.contract.driver import Driver, Turn

OPTIONS = {
    "refund": {"task": "refund/{order}", "writes": ["order/{order}"]},
    "close_account": {"risk": 0.9},
    "deploy": {"risk": lambda environment, force: 0.9 * (force or environment == "production")},
}


class FunctionDriver(Driver):
    def bind(self, agent):
        self.agent = agent
        self.tools = {tool.__name__: tool for tool in self.bank.make_tools()}

    def gate_function(self, function, **options):
        return validate_call(self.agent.gated(**options)(function))

    def call_tool(self, conversation, tool, arguments, call_id):
        def decorate():
            return self.gate_function(self.tools[tool], conversation=conversation, **OPTIONS.get(tool, {}))

        own_function = decorate()

        def run_turn(**changes):
            try:
                return Turn((decorate() if conversation else own_function)(**arguments | changes), run_turn)
            except (ledger.Refused, ValidationError) as error:
                return Turn(str(error), run_turn)

        return run_turn()


class CoroutineDriver(FunctionDriver):
    def gate_function(self, function, **options):
        @functools.wraps(function)
        async def call_async(*args, **kwargs):
            return function(*args, **kwargs)

        gated = super().gate_function(call_async, **options)
        return lambda **arguments: asyncio.run(gated(**arguments))


class TestFunction(suite.Contract, suite.SchemaContract, suite.PythonTypeContract, suite.UnnamedRunContract):
    driver_class = FunctionDriver


class TestCoroutine(TestFunction):
    driver_class = CoroutineDriver
