from jaxops.cli.commands import main

main()
