"""Where xformers keeps its masks."""
