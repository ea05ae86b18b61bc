"""`LedgerGate`."""

import asyncio

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolApproved
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from ledger.adapters.pydantic_ai import LedgerGate
from tests.contract import suite
from tests.contract.driver import Driver, Turn


class PydanticAIDriver(Driver):
    replays = True

    def bind(self, agent):
        output_type = [str, DeferredToolRequests]
        self.agent = Agent(tools=self.bank.make_tools(), capabilities=[LedgerGate(agent)], output_type=output_type)

    def call_tool(self, conversation, tool, arguments, call_id):
        def respond(messages, _):
            last = messages[-1].parts[-1]
            is_prompt = last.part_kind == "user-prompt"
            return ModelResponse([ToolCallPart(tool, arguments, call_id) if is_prompt else TextPart(str(last.content))])

        def run_agent(*prompt, **options):
            return asyncio.run(self.agent.run(*prompt, model=FunctionModel(respond), **options))

        def make_turn(result):
            return Turn(result.output if isinstance(result.output, str) else None, resume)

        def resume(**changes):
            approval = ToolApproved(override_args=arguments | changes if changes else None)
            history = ModelMessagesTypeAdapter.validate_json(first.all_messages_json())
            results = DeferredToolResults(approvals={call_id: approval})
            return make_turn(run_agent(message_history=history, deferred_tool_results=results))

        first = run_agent("go", conversation_id=conversation)
        return make_turn(first)


class TestPydanticAI(
    suite.Contract,
    suite.ToolRuleContract,
    suite.SchemaContract,
    suite.PythonTypeContract,
    suite.UnnamedRunContract,
    suite.ReplayContract,
):
    driver_class = PydanticAIDriver
