from nodekeeper_cli.main import main

main()
