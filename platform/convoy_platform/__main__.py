from convoy_platform.cli.main import main

main()
