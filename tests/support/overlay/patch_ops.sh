#!/bin/bash
# A made-up team's patch script. It teaches the vendor's vLLM a model with recurrent state, called Ember.
set -euo pipefail
cd "$(dirname "$0")"
SITE=/usr/local/corex/lib64/python3/dist-packages

# Makes $2 into $3 in the file $1, unless that is done.
edit() {
    python3 - "$SITE/$1" "$2" "$3" <<'PYTHON'
import pathlib, sys
path, old, new = pathlib.Path(sys.argv[1]), *sys.argv[2:]
text = path.read_text()
if new not in text:
    assert old in text, f"{path} lacks {old}"
    path.write_text(text.replace(old, new, 1))
PYTHON
}

append() {
    grep -qxF "$2" "$SITE/$1" || printf '\n%s\n' "$2" >> "$SITE/$1"
}

if [ -d wheels ]; then
    python3 -m pip install --no-index --no-deps wheels/*.whl
fi

mkdir -p $SITE/transformers/models/ember
cp configuration.py $SITE/transformers/models/ember/__init__.py
AUTO=transformers/models/auto/configuration_auto.py
edit $AUTO '("llama", "LlamaConfig"),' '("ember", "EmberConfig"), ("llama", "LlamaConfig"),'
edit $AUTO '("llama", "LLaMA"),' '("ember", "Ember"), ("llama", "LLaMA"),'

cp model.py $SITE/vllm/model_executor/models/ember.py
edit vllm/model_executor/models/registry.py '"AquilaModel":' '"EmberForCausalLM": ("ember", "EmberForCausalLM"), "AquilaModel":'

cp prefill.py $SITE/vllm/attention/ops/ember_prefill.py
edit vllm/attention/ops/paged_attn.py '        context_attention_fwd(' '        attend('
append vllm/attention/ops/paged_attn.py 'from vllm.attention.ops.ember_prefill import attend'

OPENAI=vllm/entrypoints/openai
cp tool_parser.py $SITE/$OPENAI/tool_parsers/ember.py
append $OPENAI/tool_parsers/__init__.py 'from . import ember'

cp reasoning.py $SITE/vllm/reasoning.py
edit $OPENAI/cli_args.py '    valid_tool_parsers =' '    parser.add_argument("--reasoning-parser", choices=["ember"])
    valid_tool_parsers ='
edit $OPENAI/protocol.py 'class ChatMessage(OpenAIBaseModel):' 'class ChatMessage(OpenAIBaseModel):
    reasoning_content: Optional[str] = None'
edit $OPENAI/api_server.py '    state.openai_serving_completion =' '    if args.reasoning_parser:
        from vllm import reasoning
        reasoning.add_to(state.openai_serving_chat)
    state.openai_serving_completion ='
