from myapp_operator.main import main

main()
