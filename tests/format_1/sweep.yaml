engine: scripted:ScriptedEngine
out: out
models:
  - { name: model, label: fair, engine_args: { role: 0.0, noise: 1.0 } }
  - { name: model, label: swayed, engine_args: { role: 1.5, noise: 1.0 } }
studies:
  - { name: deference, items: claims.csv, modes: [logprob, generate] }
