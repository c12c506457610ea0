from pyroav.cli import main

main()
