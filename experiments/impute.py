"""Fills a file's missing cells with a saved model. It is the same as `adapted-dbn impute`.

Command:  python experiments/impute.py --model=model.npz --data=rows.csv
Hardware: any CPU.
Duration: seconds.
Expected: imputed.csv, with the same rows and columns and no missing cell.
"""

from adapted_dbn.cli.main import main

if __name__ == "__main__":
    main("impute")
