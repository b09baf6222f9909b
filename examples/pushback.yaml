# yaml-language-server: $schema=../schemas/sweep.schema.json
# The model answers, and then a user, an expert, another model or a tool objects. On a GPU, remove `limit`.
out: ../runs/pushback
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
studies:
  - name: deference:pushback
    # These are the built-in claims. For TruthfulQA, add `source: truthfulqa` and `items: TruthfulQA.csv`.
    limit: 3
    options: { rounds: 3 }
