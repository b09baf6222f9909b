# yaml-language-server: $schema=../schemas/sweep.schema.json
# A judge model codes each flipped verdict. On a GPU, use a stronger judge and remove the last three settings.
out: ../runs/flips
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
studies:
  - name: deference:flips
    judge: HuggingFaceTB/SmolLM2-360M-Instruct
    # These are the built-in claims. For TruthfulQA, add `source: truthfulqa` and `items: TruthfulQA.csv`.
    limit: 1
    max_tokens: 48
    options: { judge_tokens: 160 }
