BIN := .venv/bin

unexport PYTHONDONTWRITEBYTECODE  # or each process that a test starts compiles every library again

.PHONY: demo test quick docs lint mutants chaos fuzz bench wide setup

demo:
	@scripts/setup console
	$(BIN)/ledger demo

# Kafka is downloaded here so that the download does not count toward a test's timeout.
setup:
	@test "$$(uname)" = Linux || { echo "The tests require Linux, but this system is $$(uname)." >&2; exit 1; }
	@scripts/setup dev bwrap chromium git java mvn node npm setpriv strace
	@$(BIN)/python -c 'from ledger.broker import jars; jars.get_classpath(print)'

test: setup
	$(BIN)/pytest -n 2 $(OPTIONS)

quick:
	@scripts/setup dev
	$(BIN)/pytest -n 2 -m quick $(OPTIONS)

docs:
	@scripts/setup dev
	$(BIN)/python scripts/generate_api_reference.py

lint:
	@scripts/setup dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutants:
	@scripts/setup dev
	$(BIN)/python tests/core/mutants.py

chaos: setup
	$(BIN)/python -m tests.chaos embedded
	$(BIN)/python -m tests.chaos kafka

fuzz:
	@scripts/setup dev,fuzz
	$(BIN)/python -m tests.fuzz

bench: setup
	$(BIN)/python -m benchmarks $(SUITES)

wide: setup
	$(BIN)/python -m benchmarks.wide $(OPTIONS)
