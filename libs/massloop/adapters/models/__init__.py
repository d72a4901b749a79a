"""The model port: a server that speaks the OpenAI API, or Transformers in this process."""
