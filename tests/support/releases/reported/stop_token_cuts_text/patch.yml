# Rebuilt from the symptom in https://github.com/vllm-project/vllm/pull/3150
description: a special token in stop_token_ids takes the end of the text with it
package: vllm
edits:
  - file: vllm/engine/output_processor/stop_checker.py
    in: StopChecker.maybe_stop_sequence
    prepend: |
      if seq.get_last_token_id() in sampling_params.stop_token_ids and not new_char_count:
          seq.output_text = seq.output_text[:-4]
