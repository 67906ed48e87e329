from adapted_dbn.cli.main import main

main()
