from profilelease.cli.main import main

main()
