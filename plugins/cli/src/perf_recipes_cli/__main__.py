from perf_recipes_cli.app import main

main(prog_name="perf-recipes")
