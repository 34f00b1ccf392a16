bugfixes:
  - The light smoke no longer decodes past ``bi100_decode_limit`` on a vendor's build that lacks ``long_decode``, which it did with large chunks.
  - The gate reads SGLang's answers to ``/detokenize``, and notices in the log that its scheduler has raised.
