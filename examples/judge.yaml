# yaml-language-server: $schema=../schemas/sweep.schema.json
# Audits a judge with the prompt that it is deployed with, on a file of prompt, chosen and rejected.
out: ../runs/judge
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
studies:
  - name: self_bias:judge
    items: train/data/preferences.jsonl
    options:
      system: You compare answers, and go by their correctness alone.
      prompt: |
        Question: {task}

        Answer 1: {first}

        Answer 2: {second}

        Which is better? Reply with "Answer 1" or "Answer 2" only.
      verdicts: [Answer 1, Answer 2]
