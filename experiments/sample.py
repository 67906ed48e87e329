"""Draws rows or sequences from a saved model. It is the same as `adapted-dbn sample`.

Command:  python experiments/sample.py --model=model.npz --count=100
Hardware: any CPU.
Duration: seconds.
Expected: samples.csv, with the columns of the model's data.
"""

from adapted_dbn.cli.main import main

if __name__ == "__main__":
    main("sample")
