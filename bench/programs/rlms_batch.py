"""rlms_batch.py URL PROMPT: one completion of `rlms`, with its local interpreter."""

import sys

from rlm import RLM

url, prompt = sys.argv[1:]
model = {"model_name": "scripted", "base_url": url, "api_key": "dummy"}
RLM(backend="openai", backend_kwargs=model).completion(prompt)
