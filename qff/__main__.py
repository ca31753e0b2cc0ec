from qff.cli import main

main(prog_name="qff")
