from kubectl_gputop.cli.main import main

main()
