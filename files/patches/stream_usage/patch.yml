format: 1
description: Count no completion tokens for a step of a stream that made none
family: corex_compat
package: vllm
versions: "==0.6.3"
# The last zero tokens of a list are all of them, the prompt's too.
applies_if: &slices
  file: &file vllm/sequence.py
  in: &method Sequence.get_output_token_ids_to_return
  text: "[-num_new_tokens:]"
edits:
  - file: *file
    in: *method
    assigns: num_new_tokens
    last: true
    after: |
      if num_new_tokens == 0:
          return []
    unless: &guarded
      - {file: *file, in: *method, statement: "if num_new_tokens == 0:"}
      - {file: *file, in: *method, statement: "if num_new_tokens <= 0:"}
      - {file: *file, in: *method, statement: "if not num_new_tokens:"}
      - {file: *file, in: *method, text: "if num_new_tokens else"}
mends:
  - fault: each chunk of a prompt but the last adds the prompt's length to the count of completion tokens
    with: [chunked_prefill, streams]
    when: *slices
    unless: *guarded
