name: connect-four
game: connect_four
network: {kind: mlp, width: 256, depth: 4}
search: {simulations: 50}
play: {games: 1024, opening: 6, cache: 0}
learn: {steps: 400, batch: 512, replay: 200000}
rounds: 40
