from escalate._cli import main

main()
