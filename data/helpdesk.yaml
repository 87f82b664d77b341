# yaml-language-server: $schema=../docs/spec.schema.json
# Routes tenants' messages. The rows in helpdesk.csv are invented: model-written and model-labelled.
name: helpdesk
data: helpdesk.csv
target: team
metric: exact_match
budget: {minutes: 3}
models:
  task: {id: "hf:HuggingFaceTB/SmolLM2-360M-Instruct"}
modules:
  topic:
    instruction: >-
      You read messages that tenants send to their building's help desk. Say what the message is about:
      leak, blockage, heating, power, lighting, appliance, lock, pests, cleaning, noise, payment or lease.
    template: "{message}"
    choices: [leak, blockage, heating, power, lighting, appliance, lock, pests, cleaning, noise, payment, lease]
  team:
    instruction: >-
      Pick the team that should answer a tenant's message. Plumbing handles water and heating.
      Electrical handles power, lights and appliances. The caretaker handles doors, pests and shared areas.
      The office handles money, contracts and disputes.
    template: "Message: {message}\nTopic: {topic}"
    choices: [plumbing, electrical, caretaker, office]
