"""Classifies the rows of a file with a saved model. It is the same as `adapted-dbn predict`.

Command:  python experiments/predict.py --model=model.npz --data=rows.csv
Hardware: any CPU.
Duration: seconds.
Expected: predictions.csv, with a class and its probabilities for each row.
"""

from adapted_dbn.cli.main import main

if __name__ == "__main__":
    main("predict")
