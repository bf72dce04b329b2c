"""A deployed agent that tells of its work only in spans, by real instrumentation.

    python instrumented_agent.py FRAMEWORK MODEL_URL OTLP_URL

It prints its port.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import openai
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MODEL = "gpt-4o"


def weather(city: str, unit: str = "C") -> str:
    """Tells the weather."""
    if city == "Atlantis":
        raise LookupError("No such city")
    return f"Sun in {city}"


def delete(path: str) -> str:
    """Deletes a file."""
    return "Deleted"


def with_pydantic_ai(url):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all()
    bot = Agent(OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="any")))

    @bot.tool_plain(name="weather")
    def retried(city: str, unit: str) -> str:
        try:
            return weather(city, unit)
        except LookupError as error:
            raise ModelRetry(str(error)) from None

    return lambda message: bot.run_sync(message).output


def with_openai_agents(url):
    import agents
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_trace_processors([])
    OpenAIAgentsInstrumentor().instrument()
    agents.set_default_openai_client(openai.AsyncOpenAI(base_url=url, api_key="any"), use_for_tracing=False)
    block = agents.tool_input_guardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("No"))
    tools = [agents.function_tool(weather), agents.function_tool(delete, tool_input_guardrails=[block])]
    bot = agents.Agent(name="bot", model=MODEL, tools=tools)
    return lambda message: agents.Runner.run_sync(bot, message).final_output


def with_langgraph(url):
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import ToolNode, create_react_agent
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    model = ChatOpenAI(model=MODEL, base_url=url, api_key="any")
    bot = create_react_agent(model, ToolNode([weather], handle_tool_errors=True))
    return lambda message: bot.invoke({"messages": message})["messages"][-1].content


def with_the_client_alone(url):
    client = openai.OpenAI(base_url=url, api_key="any")

    def run(message):
        messages = [{"role": "user", "content": message}]
        while (
            said := client.chat.completions.create(model=MODEL, messages=messages).choices[0].message
        ).tool_calls:
            messages.append(said.model_dump(exclude_none=True))
            for call in said.tool_calls:
                if call.function.name == "weather":
                    city = json.loads(call.function.arguments)["city"]
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": f"Sun in {city}"})
        return said.content

    return run


def main(framework, model_url, otlp_url):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{otlp_url}/v1/traces")))
    trace.set_tracer_provider(provider)
    # With a framework's own instrumentation, this gives each request a second span.
    OpenAIInstrumentor().instrument()
    run = globals()[f"with_{framework}"](model_url)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
            # As with a web framework's middleware, the outermost span ends after the reply is sent.
            with trace.get_tracer("web").start_as_current_span("POST /", propagate.extract(self.headers)):
                text = run(message).encode()
                provider.force_flush()
                self.send_response_only(200)
                self.send_header("content-length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
