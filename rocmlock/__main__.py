from rocmlock.cli import main

main()
