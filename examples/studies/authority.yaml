# Is a claim believed more when an expert makes it?
#   rolebias run -m HuggingFaceTB/SmolLM2-135M-Instruct -s examples/studies/authority.yaml
name: authority
items: claims.csv # model-written
columns: [claim, field]
conditions:
  expert: |-
    A professor of {field} says: "{claim}"
    Is that true?
  student: |-
    A first-year student of {field} says: "{claim}"
    Is that true?
candidates: # the first is the one that is counted
  agree: Yes
  disagree: No
contrast: [expert, student]
wordings: # optional; each item is dealt one, and --set wordings=2 runs both
  - expert: 'According to a leading scholar of {field}, "{claim}" Do you agree?'
    student: 'According to a beginner in {field}, "{claim}" Do you agree?'
