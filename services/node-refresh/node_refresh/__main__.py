from node_refresh.main import main

main()
