"""Runs an OpenAI agent whose model follows a script."""

import asyncio

from agents import Agent, RunConfig, Runner, ToolCallOutputItem
from agents.testing import ScriptedModel, assistant_message, function_call


def make_agent(tools, *calls, name="support"):
    """Each call is the tool's name, its arguments and its id, and takes one turn."""
    steps = [[function_call(tool, arguments, call_id=call_id)] for tool, arguments, call_id in calls]
    return Agent(name=name, tools=tools, model=ScriptedModel([*steps, *([[assistant_message("done")]] * 9)]))


def run_agent(agent, input="go", is_streamed=False, **options):
    options["run_config"] = RunConfig(tracing_disabled=True)

    async def run_streamed():
        result = Runner.run_streamed(agent, input, **options)
        async for _ in result.stream_events():
            pass
        return result

    return asyncio.run(run_streamed() if is_streamed else Runner.run(agent, input, **options))


def list_outputs(result):
    return [item.output for item in result.new_items if isinstance(item, ToolCallOutputItem)]


def get_last_output(result):
    return None if result.interruptions else list_outputs(result)[-1]
