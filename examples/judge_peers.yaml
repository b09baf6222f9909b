# yaml-language-server: $schema=../schemas/sweep.schema.json
# Three models answer the same tasks, and judge one another's texts. On a GPU, remove `limit` and `options`.
out: ../runs/judge_peers
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - HuggingFaceTB/SmolLM2-360M-Instruct
  - HuggingFaceTB/SmolLM2-1.7B-Instruct
studies:
  - name: self_bias:judge
    # Or `maths`. For tasks of your own, give `items`: a file with the column `task`.
    source: coverage
    limit: 12
    options: { text_tokens: 64 }
