from ldlage.cli.main import main

main()
