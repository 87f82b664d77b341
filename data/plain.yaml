# yaml-language-server: $schema=../docs/spec.schema.json
# The help desk's routing in one call. robust.yaml is the same, against an adversary.
name: helpdesk-plain
data: helpdesk.csv
target: team
budget: {calls: 2500}
search: {mutation_rate: 0}
modules:
  route:
    instruction: >-
      Pick the team that should answer a tenant's message. Plumbing handles water and heating.
      Electrical handles power, lights and appliances. The caretaker handles doors, pests and shared areas.
      The office handles money, contracts and disputes.
    template: "{message}"
    choices: [plumbing, electrical, caretaker, office]
