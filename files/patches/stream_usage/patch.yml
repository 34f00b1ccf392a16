format: 1
description: Count no completion tokens for a step of a stream that made none
family: corex_compat
package: vllm
versions: "==0.6.3"
# The last zero tokens of a list are all of them, the prompt's too.
applies_if:
  file: vllm/sequence.py
  in: Sequence.get_output_token_ids_to_return
  text: "[-num_new_tokens:]"
edits:
  - file: vllm/sequence.py
    in: Sequence.get_output_token_ids_to_return
    assigns: num_new_tokens
    last: true
    after: |
      if num_new_tokens == 0:
          return []
    unless:
      - {in: Sequence.get_output_token_ids_to_return, statement: "if num_new_tokens == 0:"}
      - {in: Sequence.get_output_token_ids_to_return, statement: "if num_new_tokens <= 0:"}
      - {in: Sequence.get_output_token_ids_to_return, statement: "if not num_new_tokens:"}
      - {in: Sequence.get_output_token_ids_to_return, text: "if num_new_tokens else"}
