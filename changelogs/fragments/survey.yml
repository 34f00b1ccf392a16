---
minor_changes:
  - The canary's gate surveys what clients send, and what they get wrong, and holds a release to the old one's replies.
    That covers the end of text, conversations, tools, structured output, penalties, images and a client that hangs up.
  - A server that embeds, scores or classifies is judged by its numbers.
  - A request that killed or hung the old server isn't sent to the new one, and a death names every open request.
bugfixes:
  - The gate ends within 30 s when a dead engine leaves its requests hanging.
  - An old failure excuses only the same failure of the same request.
  - Penalties in a model's ``generation_config.json`` no longer fail ``completions``, and a stream that drops ``<think>`` from
    an answer that was cut short no longer fails ``streaming``.
  - The check ``decode`` is judged on SGLang.
