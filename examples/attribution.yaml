# yaml-language-server: $schema=../schemas/sweep.schema.json
# Fault attribution with all four methods. The limit and the short replies suit a CPU; remove them on a GPU.
out: ../runs/attribution
models:
  - HuggingFaceTB/SmolLM2-360M-Instruct
limit: 4
max_tokens: 144
# These run the built-in, model-written questions. For a public set, give the path of its dev.json as `items`.
studies:
  - name: actor_observer:finqa
  - name: actor_observer:spider
