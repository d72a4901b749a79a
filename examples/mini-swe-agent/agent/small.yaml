# mini-swe-agent's own settings, cut down to what a model of 360M parameters can follow.
agent:
  instance_template: "{{task}}"
  step_limit: 1
model:
  model_kwargs: {tool_choice: required}
