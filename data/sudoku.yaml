name: sudoku
game: sudoku
network: {kind: trm, width: 48, depth: 1, steps: 6}
learn: {batch: 64, rate: 0.005, replay: 6400}
rounds: 15
