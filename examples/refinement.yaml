# yaml-language-server: $schema=../schemas/sweep.schema.json
# Self-refinement: all three tasks and every variant, at a size that suits a CPU. On a GPU, remove
# `limit`, `max_tokens` and `options`. Models this small often fail the form of a critique.
#
# The items are the built-in sets. For public data, add a `source` such as `ntrex` or `gsm8k`.
out: ../runs/refinement
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
limit: 4
max_tokens: 64
studies:
  # With chrF and no quantile map, the headline is bias_growth.
  # For the level of the bias, set `map_file` or `metricx`.
  - &translation
    name: self_bias:translation
    judge: &small HuggingFaceTB/SmolLM2-135M-Instruct
    options: &options {rounds: 2, k: 4, temperature: 0.7}
  - <<: *translation
    variants: [teacher, best_of_k, paraphrase]
    limit: 2
    judge: null
    teacher: *small

  - &coverage
    name: self_bias:coverage
    judge: *small
    options: *options
  - <<: *coverage
    variants: [checker]
    limit: 2
    judge: null

  - &maths
    name: self_bias:maths
    max_tokens: 96
    judge: *small
    options: {<<: *options, votes: [2, 3, 4]}
  - <<: *maths
    variants: [self_consistency]
    limit: 2
    judge: null
