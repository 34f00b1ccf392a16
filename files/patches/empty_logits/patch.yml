format: 1
description: Let ranks above 0 pass a chunk that has no row to sample
family: corex_compat
package: vllm
versions: "==0.6.3"
# For such a chunk the vendor's build makes empty logits on every rank, and only rank 0 has sequence groups.
applies_if: &makes_empty_logits
  file: &file vllm/model_executor/layers/logits_processor.py
  in: LogitsProcessor.forward
  calls: torch.empty
edits:
  - file: *file
    in: _apply_logits_processors
    prepend: |
      if sampling_metadata.seq_groups is None:
          return logits
    unless: &guarded
      - {file: *file, statement: "if sampling_metadata.seq_groups is None:"}
      - {file: *file, statement: "if sampling_metadata.seq_groups is not None:"}
      - {file: *file, statement: "if not sampling_metadata.seq_groups:"}
      - {file: *file, statement: "for seq_group in sampling_metadata.seq_groups or []:"}
mends:
  - fault: a prompt longer than one chunk is never answered
    with: [chunked_prefill, several_ranks]
    when: *makes_empty_logits
    unless: *guarded
