# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/3574
description: a stream sends the beginning of its stop string
package: vllm
edits:
  - file: vllm/sequence.py
    in: Sequence.get_output_text_to_return
    prepend: buffer_length = 0
