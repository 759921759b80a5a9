from oos_operator.main import main

main()
