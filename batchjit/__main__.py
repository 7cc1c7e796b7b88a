from batchjit.cli import main

main()
