"""Runs a crew whose model follows a script."""

import json
import os
from typing import Any
from uuid import uuid4

os.environ.update(  # before CrewAI is imported
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    OTEL_SDK_DISABLED="true",
)

from crewai import Agent, BaseLLM, Crew, Task


class ScriptedModel(BaseLLM):
    """Each step is a tool's name and arguments, or a function to call before the next step."""

    is_native: bool = True
    steps: Any = ()
    last_result: str = ""

    def supports_function_calling(self):
        return self.is_native

    def call(self, messages, *args, **options):
        results = [str(each["content"]) for each in messages if each["role"] in ("tool", "assistant")]
        self.last_result = results[-1].split("Observation:", 1)[-1] if results else ""
        while self.steps and callable(self.steps[0]):
            self.steps.pop(0)()
        if not self.steps:
            return "done" if self.is_native else "Final Answer: done"
        name, arguments = self.steps.pop(0)
        if self.is_native:
            return [{"id": uuid4().hex, "function": {"name": name, "arguments": json.dumps(arguments)}}]
        return f"Thought: I will.\nAction: {name}\nAction Input: {json.dumps(arguments)}"

    async def acall(self, messages, *args, **options):
        return self.call(messages, *args, **options)


def make_agent(tools, *, is_native=True, role="Support", **options):
    model = ScriptedModel(model="scripted", is_native=is_native)
    return Agent(role=role, goal="Help", backstory="None", llm=model, tools=tools, **options)


def make_crew(lead, *workers, **options):
    return Crew(agents=[lead, *workers], tasks=[Task(description="Go", expected_output="Done", agent=lead)], **options)


def run_crew(crew, *steps, inputs=None, kick_off=Crew.kickoff):
    """Return the last tool result that the lead's model was given."""
    model = crew.agents[0].llm
    model.steps = list(steps)
    kick_off(crew, inputs)
    return model.last_result
