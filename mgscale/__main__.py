from mgscale.cli.main import main

main()
