"""An agent on the Agent Client Protocol's own SDK: a model with a shell. It runs in the sandbox."""

import asyncio
import json
import os
import subprocess
import urllib.request

import acp
from acp import schema


class Agent:
    def __init__(self):
        self.histories = {}
        self.model = "large"
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        about = schema.Implementation(name="shell-agent", version="1.2.3")
        return acp.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION, agent_info=about)

    async def new_session(self, cwd, mcp_servers=(), **_):
        session = f"session-{len(self.histories)}"
        servers = [[server.name, server.command, *(v.name for v in server.env)] for server in mcp_servers]
        self.histories[session] = [{"role": "system", "content": json.dumps(servers)}]
        return acp.NewSessionResponse(session_id=session, config_options=self.options())

    async def set_config_option(self, value, **_):
        self.model = value
        return acp.SetSessionConfigOptionResponse(config_options=self.options())

    async def cancel(self, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        history = self.histories[session_id]
        words = [block.text if block.type == "text" else block.uri for block in prompt]
        history.append({"role": "user", "content": " ".join(words)})
        while True:
            try:
                answer = await asyncio.to_thread(self.ask, history)
            except Exception as error:
                raise acp.RequestError.internal_error({"details": str(error)}) from None
            history.append(answer)
            text = answer.get("content") or ""
            for piece in filter(None, (text[:3], text[3:])):
                content = schema.TextContentBlock(type="text", text=piece)
                await self.client.session_update(session_id, schema.AgentMessageChunk(content=content))
            if not answer.get("tool_calls"):
                return acp.PromptResponse(stop_reason="end_turn")
            for call in answer["tool_calls"]:
                output = await self.use(session_id, call["id"], json.loads(call["function"]["arguments"]))
                if self.cancelled.is_set():
                    return acp.PromptResponse(stop_reason="cancelled")
                history.append({"role": "tool", "tool_call_id": call["id"], "content": output})

    async def use(self, session_id, call_id, given):
        begun = schema.ToolCallStart(tool_call_id=call_id, title="Run it", kind="execute", raw_input=given)
        await self.client.session_update(session_id, begun)
        options = [
            schema.PermissionOption(option_id=kind, name=kind, kind=kind)
            for kind in ("reject_once", "allow_always", "allow_once")
        ]
        permission = await self.client.request_permission(
            session_id=session_id, tool_call=schema.ToolCallUpdate(tool_call_id=call_id), options=options
        )
        assert permission.outcome.option_id == "allow_once"
        if given["command"] == "wait":
            await self.cancelled.wait()
            return ""
        done = subprocess.run(given["command"], shell=True, capture_output=True, text=True, check=False)
        status = "failed" if done.returncode else "completed"
        ended = schema.ToolCallProgress(tool_call_id=call_id, status=status, raw_output=done.stdout)
        await self.client.session_update(session_id, ended)
        return done.stdout

    def ask(self, history):
        body = json.dumps({"model": self.model, "messages": history}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

    def options(self):
        models = [schema.SessionConfigSelectOption(value=name, name=name) for name in ("small", "large")]
        fields = {"id": "model", "name": "Model", "category": "model", "type": "select"}
        return [schema.SessionConfigOptionSelect(current_value=self.model, options=models, **fields)]


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
