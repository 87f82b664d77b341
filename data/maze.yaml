name: maze
game: maze
network: {kind: hrm, width: 32, depth: 4, steps: 6}
learn: {batch: 32, rate: 0.005, replay: 3200}
rounds: 15
