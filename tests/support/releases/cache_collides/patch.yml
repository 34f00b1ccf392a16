description: the prefix cache ignores the tokens of a block
package: vllm
edits:
  - file: vllm/core/block/prefix_caching_block.py
    in: PrefixCachingBlock.hash_block_tokens
    prepend: cur_block_token_ids = []
