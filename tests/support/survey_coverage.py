"""Which routes and request fields of an engine the gate neither sends nor leaves out for a reason."""

import re

from ansible_collections.bi100.fleet.plugins.module_utils._gate import rows

# What the gate adds to a row by itself, or sends for a check that is no row.
_OF_ANY_ROW = {"model"}
_OF_GENERATING = {
    *("prompt", "messages", "max_tokens", "temperature", "ignore_eos", "logprobs", "top_logprobs"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
}

# By reason, patterns for what the gate leaves out. A field's pattern may begin with a route and a colon.
ROUTES_LEFT_OUT = {
    "it only reads, and other checks or the balancer's health check use it": """
        / /health /health_generate /ready /ping /version /metrics /load /v1/loads /v1/models /v1/models/.model.
        /(get_)?(model|server)_info /api/tags /api/show /kv_event_sources
    """,
    "it changes the server, and is for its operator": """
        /(is_)?scal(e|ing)_elastic_ep /set_internal_state /flush_cache /(add|remove|list)_external_corp(us|ora)
        /hicache/.* /unified-cache/.* /get_hicache_l3_cache_layout /(start|stop)_profile /set_trace_level /freeze_gc
        /(start|stop|dump)_expert_distribution_record /.*weight.* /(get_)?remote_instance_transfer_engine_info
        /(release|resume)_memory_occupation /slow_down /pd_role_switch /(un)?load_lora_adapter(_from_tensors)?
        /configure_logging /abort_request /(pause|continue)_generation /checkpoint/.*
    """,
    "it needs state that the gate would leave behind": "/(open|close)_session /v1/responses/.response_id.(/cancel)?",
    "it is another name or wrapping for a route that has rows": """
        /invocations /vertex_generate /api/generate /v1/(de)?tokenize /encode /v2/embed /score /rerank /v2/rerank
        /parse_function_call /separate_reasoning
    """,
    "it needs a model that was trained for it": """
        /v1/systemone /v1/decisions /generative_scoring /v1/audio/transcriptions
    """,
}
FIELDS_LEFT_OUT = {
    "it is for a router, or for prefill and decode on separate servers": """
        bootstrap_(host|port|room) (disagg_prefill|routed)_dp_rank (kv|ec)_transfer_params mm_payload return_mm_kwargs
    """,
    "it labels the request, and changes no answer": """
        rid request_id session_id extra_key custom_labels additional_data /v1/classify:(user|priority)
    """,
    "it needs a flag, an adapter or state that few servers have": """
        lora_path session_params custom_logit_processor custom_params vllm_xargs prompt_embeds watermark(ing)?
        embed_override(s|_token_id) repetition_detection
    """,
    "it returns the engine's internals, for training or debugging": """
        return_(hidden_states|routed_experts|weight_versions|token_offsets|prompt_text|prompt_token_ids|meta_info)
        return_(cached|spec)_tokens_details return_flat_raw_.* return_(in|out)put_ids_in_sglext return_sampling_mask
        sampling_logprobs_mode routed_experts_(prompt_start|start_len) input_ids
    """,
    "its values depend on the model": """
        media_io_kwargs mm_processor_kwargs (images|video)_config (max|min)_dynamic_patch use_audio_in_video
        doc_split_options /v1/chat/completions:(task|thinking) /v1/completions:thinking_token_budget
        /v1/rerank:instruct
    """,
    "with a chat's prompt, which can hit the cache, it kills vLLM 0.6.3": """
        /v1/chat/completions.*:(echo|prompt_logprobs|use_beam_search|length_penalty)
    """,
    "a grammar or a backend that the server's own backend lacks kills vLLM 0.6.3": """
        guided_grammar guided_decoding_backend
    """,
    "it keeps state on the server, or is accepted only for the sake of another API": """
        /v1/responses:(background|previous_response_id|previous_input_messages|prompt|enable_response_messages)
        /v1/responses:(include|max_tool_calls|prompt_cache_(key|options|retention)|safety_identifier|service_tier)
        /v1/(responses|messages):metadata betas /api/chat:keep_alive
    """,
    "the route turns it into a field of the chat, which has rows": """
        /v1/responses:(reasoning|text|truncation) /v1/messages.*:(thinking|output_config|stop_sequences)
        /api/chat:(format|think) /v1/chat/completions/batch:early_stopping
    """,
    "it is of SGLang's inner request, which every row of the OpenAI routes is turned into": """
        /(generate|classify):(audio_data|image_data|video_data|input_embeds|modalities|lora_id|background)
        /(generate|classify):(decision_layout|external_trace_header|http_worker_ipc|log_metrics|received_time)
        /(generate|classify):(multi_item_delimiter_indices|positional_embed_overrides|token_indices_to_pool)
        /(generate|classify):(routing_key|priority) /classify:(text|sampling_params|dimensions|encoding_format)
        /classify:(embedding_(add_special_tokens|max_tokens|truncate)|is_cross_encoder_request)
        /generate:(bidir_prefix_len|bootstrap_pair_key|cache_salt|conversation_id|decode_tp_size|kv_hints|no_logs)
        /generate:(encoder_(handoff|urls)|(image|video)_max_dynamic_patch|mm_(content_hashes|hashes|routing_labels))
        /generate:(need_wait_for_mm_inputs|num_items_assigned|max_thinking_tokens|require_reasoning|stream)
        /generate:(return_(bytes|entropy|indexer_topk|logprob|text_in_logprobs)|logprob_start_len)
        /generate:(token_ids_logprob(_rows)?|top_logprobs_num) return_pooled_hidden_states
    """,
    "it is of SGLang's scores from a model that generates, which are the log-probabilities that rows compare": """
        /v1/score:(apply_softmax|item_first|items|label_token_ids|query|(item|query)_embed_overrides)
        /v1/score:(return_token_logprobs|score_extraction_token|temperature)
    """,
}
# These hand a field that has the name of one of the chat's to the same code.
_BUILT_ON_THE_CHAT = (
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/chat/completions/batch",
    "/tokenize",
)


def sent():
    """Return the fields that rows send, by route."""
    fields = {}
    for row in rows.ALL:
        for route in row.routes:
            own = fields.setdefault(route, set(_OF_ANY_ROW))
            own.update(name for name, value in row.body.items() if value is not None)
            if route in (rows.COMPLETIONS, rows.CHAT):
                own.update(_OF_GENERATING)
            if row.streams:
                own.update(("stream", "stream_options"))
    for route in _BUILT_ON_THE_CHAT:
        fields[route] |= fields[rows.CHAT]
    return fields


def _properties(schema, document):
    if "$ref" in schema:
        return _properties(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    variants = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    return {*schema.get("properties", ()), *(name for variant in variants for name in _properties(variant, document))}


def _is_left_out(name, reasons):
    return any(re.fullmatch(pattern, name) for patterns in reasons.values() for pattern in patterns.split())


def uncovered(document):
    """Return what an engine's /openapi.json has, and the survey doesn't account for."""
    fields, missing = sent(), []
    for route, methods in document["paths"].items():
        if route not in fields:
            missing += [] if _is_left_out(route, ROUTES_LEFT_OUT) else [route]
            continue
        body = methods["post"].get("requestBody", {}).get("content", {}).get("application/json", {})
        for name in sorted(_properties(body.get("schema", {}), document) - fields[route]):
            if not (_is_left_out(name, FIELDS_LEFT_OUT) or _is_left_out(f"{route}:{name}", FIELDS_LEFT_OUT)):
                missing.append(f"{route}:{name}")
    return missing
