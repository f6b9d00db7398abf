# One curve per column of your own table, and a few pairs of columns, with exact certificates.
family: curves
dataset: own
auto: true
compare: true
training: {balance_min_count: 20}
robustness: {eps: 0.05}
review: {rounds: 6, patience: 3}
