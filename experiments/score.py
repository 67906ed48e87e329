"""Writes the log-likelihood of each row or sequence. It is the same as `adapted-dbn score`.

Command:  python experiments/score.py --model=model.npz --data=mutants.fasta
Hardware: any CPU.
Duration: seconds.
Expected: scores.csv, with a row for each row or record of the data.
"""

from adapted_dbn.cli.main import main

if __name__ == "__main__":
    main("score")
