from stackelberg_app.cli import main

main()
