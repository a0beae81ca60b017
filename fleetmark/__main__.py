from fleetmark.orchestrator.cli import main

main()
