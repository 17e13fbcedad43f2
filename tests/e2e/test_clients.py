"""The helpers of the openai SDK and of LangChain, with only the base URL changed."""

from typing import Literal

import openai
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from support.server import KEY

HELLO = [{"role": "user", "content": "Hello"}]


class Place(BaseModel):
    city: str = Field(max_length=10)


class Weather(BaseModel):
    """Reports the weather."""

    place: Place
    degrees: int | None = Field(ge=-50, le=50)
    unit: Literal["C", "F"]


def test_the_sdk_parses_chat(server):
    chat, request = (
        server.client.chat.completions,
        {"model": server.model, "messages": HELLO, "seed": 1},
    )
    parsed = chat.parse(**request, response_format=Weather).choices[0].message.parsed
    with chat.stream(**request, response_format=Weather) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    assert isinstance(parsed, Weather)

    request |= {"tools": [openai.pydantic_function_tool(Weather)], "tool_choice": "required"}
    whole = chat.parse(**request).choices[0].message.tool_calls
    with chat.stream(**request) as stream:
        done = [
            e.parsed_arguments for e in stream if e.type == "tool_calls.function.arguments.done"
        ]
        assert stream.get_final_completion().choices[0].message.role == "assistant"
    assert done == [call.function.parsed_arguments for call in whole]
    assert isinstance(done[0], Weather)


def test_the_sdk_parses_responses(server):
    responses = server.client.responses
    request = {"model": server.model, "input": "Hello", "extra_body": {"seed": 1}}
    parsed = responses.parse(**request, text_format=Weather).output_parsed
    with responses.stream(**request, text_format=Weather) as stream:
        assert stream.get_final_response().output_parsed == parsed
    assert isinstance(parsed, Weather)

    request |= {"tools": [openai.pydantic_function_tool(Weather)]}
    with responses.stream(**request, tool_choice={"type": "function", "name": "Weather"}) as stream:
        (call,) = stream.get_final_response().output
    assert isinstance(call.parsed_arguments, Weather)


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def llm(server, request, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return ChatOpenAI(
        base_url=f"{server.url}/v1",
        api_key=KEY,
        model=server.model,
        http_client=server.http,
        max_retries=0,
        max_tokens=300,
        stream_usage=True,
        extra_body={"seed": 1},
        use_responses_api=request.param,
    )


def test_langchain_invokes_and_streams(llm):
    whole = llm.invoke("Hello")
    first, *rest = llm.stream("Hello")
    streamed = sum(rest, first)
    assert streamed.text == whole.text != ""
    assert streamed.usage_metadata["total_tokens"] == whole.usage_metadata["total_tokens"]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_structured_output(llm, method):
    assert isinstance(llm.with_structured_output(Weather, method=method).invoke("Hello"), Weather)


def test_langchain_completes_a_tool_turn(llm):
    first, *rest = llm.bind_tools([Weather], tool_choice="Weather").stream("Hello")
    turn = sum(rest, first)
    (call,) = turn.tool_calls
    Weather(**call["args"])
    history = [HumanMessage("Hello"), turn, ToolMessage("Sunny", tool_call_id=call["id"])]
    assert llm.bind_tools([Weather]).invoke(history).text
