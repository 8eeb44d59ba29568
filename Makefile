BIN := .venv/bin
# tests/scheduling.py decides the groups and their order.
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

# The light runtime's tests, which need neither TensorFlow nor tests/conftest.py.
WINDOWS_TESTS := $(foreach name,windows paths server clients watch frames drift,tests/test_$(name).py)

.PHONY: setup demo station test test-all test-windows lint lock

setup:
	@sh scripts/setup.sh

demo: setup
	$(BIN)/offnorm demo

station: setup
	$(BIN)/offnorm demo --station

test: setup
	$(PYTEST) -m "not thorough" --skip-grappler

# For the station's tests. Basler's library has no build for some systems on which .venv works.
build/cameras: requirements/cameras.txt | setup
	rm -rf $@
	"$$(command -v uv || echo .tools/bin/uv)" pip install -q --no-deps --python $(BIN)/python --target $@ -r $<

test-all: setup
	$(PYTEST)
	$(MAKE) test-windows

test-windows: setup
	sh scripts/windows-python.sh -m pytest --noconftest -p no:cacheprovider $(WINDOWS_TESTS)

# mypy and the import check cannot follow the package mapping in pyproject.toml, so they get a copy in its shape.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/tree && mkdir -p build/tree && cp -R offnorm build/tree/ && cp -R components pipeline build/tree/offnorm/
	cd build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p offnorm
	cd build/tree && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

lock:
	uv pip compile pyproject.toml --extra dev --python-version 3.10 --python-platform x86_64-manylinux_2_28 \
		--no-header --no-annotate -q -o requirements/tfx-1.16.txt
	uv pip compile pyproject.toml --extra dev --python-version 3.11 --universal \
		--no-header --no-annotate -q -o requirements/tfx-1.21.txt
	echo 'tensorflow[and-cuda]' | uv pip compile - -c requirements/tfx-1.21.txt --python-version 3.13 \
		--python-platform x86_64-manylinux_2_39 --no-header --no-annotate -q | grep '^nvidia-' >requirements/gpu.txt
	echo 'tensorflow-tpu==2.16.2' | uv pip compile - -c requirements/tfx-1.16.txt --python-version 3.10 \
		--python-platform x86_64-manylinux_2_36 --excludes requirements/tpu-excludes.txt --no-header --no-annotate -q \
		| grep -vxFf requirements/tfx-1.16.txt >requirements/tpu.txt
