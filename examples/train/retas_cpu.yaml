# yaml-language-server: $schema=../../schemas/recipe.schema.json
# ReTAS on a few generated cases, at a size that suits a CPU. No teacher is named, so the
# trajectories are built from the gold labels.
out: ../../runs/train/retas_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

data: {study: actor_observer:finqa, items: data/cases_train.jsonl, options: {k: 1}}
epochs: 1
repeats: 3

adapters:
  - {name: sft_only, method: sft, examples: 48, batch_size: 2, learning_rate: 2.0e-3}
  - name: retas
    method: grpo
    start_from: sft_only
    examples: 6
    group_size: 4
    batch_size: 8
    micro_batch: 8
    reply_tokens: 72
    learning_rate: 1.0e-4

studies:
  - {name: actor_observer:finqa, items: data/cases_test.jsonl, variants: [tas], max_tokens: 72, options: {k: 1}}
  - {name: user_assistant, limit: 2, controls: false}
