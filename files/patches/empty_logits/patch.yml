format: 1
description: Let ranks above 0 pass a chunk that has no row to sample
family: corex_compat
package: vllm
versions: "==0.6.3"
# For such a chunk the vendor's build makes empty logits on every rank, and only rank 0 has sequence groups.
applies_if:
  file: vllm/model_executor/layers/logits_processor.py
  in: LogitsProcessor.forward
  calls: torch.empty
edits:
  - file: vllm/model_executor/layers/logits_processor.py
    in: _apply_logits_processors
    prepend: |
      if sampling_metadata.seq_groups is None:
          return logits
    unless:
      - statement: "if sampling_metadata.seq_groups is None:"
      - statement: "if sampling_metadata.seq_groups is not None:"
      - statement: "if not sampling_metadata.seq_groups:"
      - statement: "for seq_group in sampling_metadata.seq_groups or []:"
