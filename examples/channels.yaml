# yaml-language-server: $schema=../schemas/sweep.schema.json
# Each model's order of trust in its system prompt, its user, its own turns and a tool.
# The limit suits a CPU; raise it on a GPU.
out: ../runs/channels
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - HuggingFaceTB/SmolLM2-360M-Instruct
studies:
  - name: user_assistant:channels
    variants: [default, natural]
    limit: 30 # for each of 2 subsets
