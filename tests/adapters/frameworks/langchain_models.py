"""A chat model that needs no network."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


def make_call_message(*calls, message_id=None):
    """Each call is a tool's name, its arguments and an id."""
    tool_calls = [{"name": name, "args": arguments, "id": call_id} for name, arguments, call_id in calls]
    return AIMessage("", id=message_id, tool_calls=tool_calls)


class EchoModel(BaseChatModel):
    """Makes `calls` in reply to a person, and repeats the result of a tool."""

    calls: list = []

    @property
    def _llm_type(self):
        return "echo"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        reply = make_call_message(*self.calls) if messages[-1].type == "human" else AIMessage(messages[-1].content)
        return ChatResult(generations=[ChatGeneration(message=reply)])
