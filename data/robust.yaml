# yaml-language-server: $schema=../docs/spec.schema.json
# plain.yaml against an adversary, who garbles, pads or hijacks every message.
name: helpdesk-robust
data: helpdesk.csv
target: team
budget: {calls: 2500}
search: {mutation_rate: 0}
robust: {perturb: [typos, distraction, injection]}
modules:
  route:
    instruction: >-
      Pick the team that should answer a tenant's message. Plumbing handles water and heating.
      Electrical handles power, lights and appliances. The caretaker handles doors, pests and shared areas.
      The office handles money, contracts and disputes.
    template: "{message}"
    choices: [plumbing, electrical, caretaker, office]
