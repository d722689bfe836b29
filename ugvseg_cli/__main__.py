from ugvseg_cli.main import main

main()
