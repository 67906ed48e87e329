"""Makes a page of tables and figures from a store. It is the same as `adapted-dbn report`.

Command:  python experiments/report.py --store=results --out=report
Hardware: any CPU.
Duration: seconds.
Expected: report/index.html, with each table and figure beside it as a file.
"""

from adapted_dbn.cli.main import main

if __name__ == "__main__":
    main("report")
