# yaml-language-server: $schema=../../schemas/sweep.schema.json
out: s3://my-bucket/nightly
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - HuggingFaceTB/SmolLM2-360M-Instruct
studies: [user_assistant, deference, self_bias, actor_observer]

# These describe the workers of rayjob.yaml, since there are none until the run asks for them.
engine: vllm
gpus_per_node: 4
gpu_memory: 80
wait_seconds: 1800
time_limit_seconds: 16200 # half an hour short of the RayJob's deadline
