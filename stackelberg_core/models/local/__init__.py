"""`hf:` models. Imports only torch, transformers and NumPy, so that it runs on a bare GPU host."""
