"""OpenAI's /v1/chat/completions, with the extensions of vLLM, llama.cpp and transformers."""
