from xpreg.cli import main

main()
