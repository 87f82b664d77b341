name: tic-tac-toe
game: tic_tac_toe
network: {kind: mlp, width: 128, depth: 3}
search: {simulations: 64}
play: {games: 1024, opening: 7}
learn: {steps: 200, replay: 30000}
rounds: 30
