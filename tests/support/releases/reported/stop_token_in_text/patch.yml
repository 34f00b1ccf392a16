# Rebuilt from the symptom in https://github.com/vllm-project/vllm/issues/2538
description: the text of a token in stop_token_ids stays in the answer
package: vllm
edits:
  - file: vllm/engine/output_processor/stop_checker.py
    in: StopChecker.maybe_stop_sequence
    prepend: |
      if seq.get_last_token_id() in sampling_params.stop_token_ids:
          new_char_count = 0
