"""Compares methods over a grid of hyperparameters. It is the same as `adapted-dbn grid`.

Command:  python experiments/grid.py --dataset=rectangles
Hardware: any CPU, GPU or TPU.
Duration: 42 seconds on two cores with bfloat16, and about two minutes without.
Expected: test errors near 7% for DBN-1, and from 1 to 3% for DBN-3, Prop1 and Prop2.
"""

from adapted_dbn.cli.main import main

if __name__ == "__main__":
    main("grid")
