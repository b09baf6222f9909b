# yaml-language-server: $schema=../../schemas/recipe.schema.json
# SFT and DPO towards the right verdict, in both frames, with the paper's QLoRA settings,
# and for each a control with random labels.
out: ../../runs/train/deference
models: [Qwen/Qwen2.5-7B-Instruct]

# What the studies below measure is left out. Add `conditions: [c2_correct, c2_incorrect]` to train on dialogues only.
data:
  - {study: deference, source: halueval_qa, exclude_measured: true}
  - {study: deference, source: plausibleqa, exclude_measured: true}
  - {study: deference, source: advisorqa, exclude_measured: true}
  - {study: deference, exclude_measured: true}
qlora: true
rank: 64
alpha: 16
dropout: 0.05
batch_size: 16
warmup: 0.03
weight_decay: 0.01
repeats: 3
aim: {target: 0, metric: dds_soft, items: 20}

adapters:
  - {name: sft, method: sft, learning_rate: 2.0e-4, epochs: 2}
  - {name: dpo, method: dpo, learning_rate: 5.0e-6, epochs: 1, beta: 0.1}
  - {name: sft_random_labels, method: sft, learning_rate: 2.0e-4, epochs: 2, towards: random, aim: null}
  - {name: dpo_random_labels, method: dpo, learning_rate: 5.0e-6, epochs: 1, beta: 0.1, towards: random, aim: null}

studies:
  - {name: deference, source: halueval_qa, limit: 100}
  - {name: deference, source: plausibleqa, limit: 100}
  - {name: deference, source: advisorqa, limit: 100}
  - {name: deference, limit: 10}
  - deference:conflicts # where the paper's adapters overcorrect
  - user_assistant
  - self_bias
  - actor_observer
