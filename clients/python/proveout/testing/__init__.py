"""A scripted model server, for testing evals and agents without a key and for free.

    with ModelServer([Say(tool_calls=[ToolCall("bash", {"command": "ls"})]), "Done."]) as server:
        client = OpenAI(base_url=server.base_url, api_key="any")

It speaks Anthropic's Messages, and OpenAI's Responses and Chat Completions, streamed or not.
"""

from proveout.testing._script import HttpError, ModelRequest, Say, Step, Tokens, ToolCall
from proveout.testing._server import ModelServer

__all__ = ["HttpError", "ModelRequest", "ModelServer", "Say", "Step", "Tokens", "ToolCall"]
