from rolebias_flows.cli import main

main(prog_name="rolebias")
