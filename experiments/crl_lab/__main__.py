from crl_lab.cli import main

main()
