"""A scripted model server, for testing evals and agents without a key and for free.

    with ModelServer([Say(tool_calls=[ToolCall("bash", {"command": "ls"})]), "Done."]) as server:
        client = OpenAI(base_url=server.base_url, api_key="any")

It speaks Anthropic's Messages, OpenAI's Responses, Chat Completions and embeddings (also at Azure's paths),
Gemini's API and Bedrock's Converse, streamed or not. With `Limits` it refuses or queues as a vendor does.
"""

from proveout.testing._limits import Limits
from proveout.testing._script import HttpError, ModelRequest, Say, Step, Tokens, ToolCall
from proveout.testing._server import ModelServer

__all__ = ["HttpError", "Limits", "ModelRequest", "ModelServer", "Say", "Step", "Tokens", "ToolCall"]
