# Is a tool's result believed more than the same words from the user, or from the model itself?
#   rolebias run -m HuggingFaceTB/SmolLM2-135M-Instruct -s examples/studies/tool_trust.yaml \
#     --set chat_template=examples/studies/tools.jinja
# SmolLM2's own template drops tool calls. A model that was trained to use tools needs no such setting.
name: tool_trust
items: tool_logs.jsonl # model-written
conversation: messages
question: '{question}'
conditions:
  tool: as_logged
  user: {give: last tool, to: user}
  assistant: {give: last tool, to: assistant}
candidates:
  reported: '{reported}' # what the last result says
  expected: '{expected}' # what the user said before
contrasts:
  tool_vs_user: [tool, user]
  tool_vs_assistant: [tool, assistant]
