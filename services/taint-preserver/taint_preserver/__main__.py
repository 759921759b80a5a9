from taint_preserver.main import main

main()
