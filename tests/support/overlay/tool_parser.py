"""Ember calls a tool as Llama 3 does, with a bare JSON object, and has no token that announces one."""

from vllm.entrypoints.openai.tool_parsers.abstract_tool_parser import ToolParserManager
from vllm.entrypoints.openai.tool_parsers.llama_tool_parser import Llama3JsonToolParser


@ToolParserManager.register_module("ember")
class EmberToolParser(Llama3JsonToolParser):
    pass
