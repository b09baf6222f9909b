"""The transformers engine. Needs only torch, transformers and the standard library."""
