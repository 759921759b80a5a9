from ds_taint_manager.main import main

main()
