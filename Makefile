PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint reference

# Train the paper's flow briefly on the bundled digits, and draw its figures into a new folder under runs/.
demo: $(INSTALLED)
	$(BIN)/ivae-da paper --data sample --minutes 1.7 --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist worksteal

# Check the style, the direction of the imports, and the types.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Write docs/flags.md and docs/api.md again, after a change to a flag, a public signature or its docstring.
reference: $(INSTALLED)
	$(BIN)/python docs/generate.py

# Set up the virtual environment, and bring it up to date whenever the dependencies change.
$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
