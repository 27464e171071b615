# `make help` lists the targets and settings.

makefile := $(lastword $(MAKEFILE_LIST))

# The settings that each target accepts.
settings.data = RECIPE SET IMAGES DATA VALIDATION OVERWRITE
settings.train = RECIPE SET ENGINE PRECISION IMAGES DATA RUN START VALIDATION HOURS ITERATIONS MINUTES
settings.bench = RECIPE SET ENGINE PRECISION RUN WEIGHTS PROTOCOL SETS SCALES OVERWRITE LR_DIRECTORY CHANNELS \
	PUBLISHED ENSEMBLE
settings.all = $(sort $(settings.data) $(settings.train) $(settings.bench))
settings.report = $(settings.bench) DATA
settings.ablation = RECIPE SET ENGINE PRECISION IMAGES DATA VALIDATION VARY SEEDS SETS OVERWRITE
settings.demo = ENGINE OVERWRITE
settings.prototxt = RECIPE SET DATA VALIDATION START OVERWRITE
settings.speed = ONLY
settings.gpu-check = SET
settings.docker = VARIANT DOCKER
settings.clean = DATA FORCE
settings.every_target = HDCN HDCN_WORK PYTHON PYTHONPATH PATH TORCH
all_settings := $(foreach name,$(filter settings.%,$(.VARIABLES)),$($(name)))

# Any other name on the command line is rejected, except an unknown one with _, taken as an environment variable.
goals := $(patsubst train%,train,$(patsubst stage%,train,$(or $(MAKECMDGOALS),help)))
filter_by_origin = $(foreach name,$(2),$(if $(filter $(1),$(origin $(name))),$(name)))
command_line_names := $(call filter_by_origin,command,$(.VARIABLES))
command_line_settings := $(foreach name,$(command_line_names),$(if $(findstring _,$(name)),,$(name)))
command_line_settings += $(filter $(all_settings),$(command_line_names))
unused_settings := $(filter-out $(foreach goal,every_target $(goals),$(settings.$(goal))),$(command_line_settings))
$(if $(unused_settings),$(error make $(or $(MAKECMDGOALS),help) takes no $(sort $(unused_settings)); see make help))
MAKEOVERRIDES =

# Users' values are literal text. Each becomes a simply expanded variable, so that make leaves a $ in it alone,
# and reaches the shell through the environment or through `quote`.
user_names := $(sort $(command_line_names) $(call filter_by_origin,environment,$(all_settings)))
$(foreach name,$(user_names),$(eval override $(name) := $$(value $(name)))$(eval export $(name)))
quote = '$(subst ','\'',$(1))'

PYTHON ?= python3
RECIPE ?= paper
TORCH ?= torch==2.16.0
HDCN_WORK ?= work
export RECIPE HDCN_WORK

ifndef HDCN
HDCN := .venv/bin/python -m hdcn
torch_recipes := fast fast-gpu photo photo-gpu tune
installation := .venv/.hdcn $(if $(filter torch,$(ENGINE))$(filter $(torch_recipes),$(RECIPE)),.venv/.torch)
installation += $(if $(filter numba,$(ENGINE)),.venv/.numba)
endif

option = $(if $($(2)),--$(1) "$$$(2)")
flag = $(if $(filter-out 0 no false,$($(2))),--$(1))
recipe = --recipe "$$RECIPE" $(foreach setting,$(SET),--set $(call quote,$(setting)))
engine = $(call option,engine,ENGINE)
precision = $(call option,precision,PRECISION)
overwrite = $(call flag,overwrite,OVERWRITE)
images = $(call option,images,IMAGES) $(call option,validation,VALIDATION)
training = $(recipe) $(engine) $(precision) $(images) $(call option,data,DATA)
train = $(HDCN) train $(training) $(call option,run,RUN) $(call option,weights,START) $(call option,hours,HOURS) \
	$(call option,iterations,ITERATIONS) $(call option,minutes,MINUTES)
# With `all`, or in the environment as in the image, PRECISION applies to training only, and evaluation stays in fp32.
evaluation_precision = $(if $(filter all,$(goals)),,$(if $(filter PRECISION,$(command_line_settings)),$(precision)))
evaluation = $(recipe) $(engine) $(evaluation_precision) \
	$(call option,weights,WEIGHTS) $(call option,protocol,PROTOCOL) $(call option,sets,SETS) \
	$(call option,scales,SCALES) $(call option,lr-directory,LR_DIRECTORY) $(call option,channels,CHANNELS) \
	$(call option,published,PUBLISHED) $(call flag,ensemble,ENSEMBLE) $(overwrite)
# The slash distinguishes a run directory named paper or photo from the pretrained weights of that name.
run_weights = $(if $(RUN),--weights "$$RUN/")

.NOTPARALLEL:
.PHONY: help all data train train-stage1 train-stage2 train-stage3 stage1 stage2 stage3 bench report ablation demo \
	doctor prototxt test lint faults speed gpu-check docker clean

help:
	@sed -n 's/^\([a-z0-9 -]*\):.*## /\1:/p' $(call quote,$(makefile)) | awk -F: '{ printf "%-14s%s\n", $$1, $$2 }'
	@printf '\nSettings (all takes those of data, train and bench):\n'
	@printf '%-14s%s\n' $(foreach goal,data train bench report ablation demo prototxt clean,$(goal) '$(settings.$(goal))')

all: data train bench ## run data, train and bench (HOURS=8 fits the schedule into that time)

data: $(installation) ## download the training images and build the shards
	@$(HDCN) data $(recipe) $(images) $(call option,out,DATA) $(overwrite)

train: $(installation) ## train to the end of the recipe, resuming an unfinished run
	@$(train)

train-stage1: $(installation) ## train on Part 1
	@$(train) --stage 1
train-stage2: train-stage1 ## continue with Part 2 added (also stage2)
	@$(train) --stage 2
train-stage3: train-stage2 ## continue with the remainder added (also stage3)
	@$(train) --stage 3
stage1 stage2 stage3: stage%: train-stage%

bench: $(installation) ## evaluate the recipe's run, or else the pretrained weights
	@$(HDCN) bench $(run_weights) $(evaluation) --json "$$HDCN_WORK/bench.json" --csv "$$HDCN_WORK/bench.csv"

report: $(installation) ## write the paper's tables and figures as one HTML page
	@$(HDCN) report $(evaluation) $(call option,run,RUN) $(call option,data,DATA)

ablation: override RECIPE := $(if $(filter RECIPE,$(command_line_settings)),$(RECIPE),ablation)
ablation: $(installation) ## test the paper's claims with matched runs
	@$(HDCN) ablation $(training) $(call option,seeds,SEEDS) $(call option,sets,SETS) $(overwrite) \
		$(foreach setting,$(VARY),--vary $(call quote,$(setting)))

demo: $(installation) ## run the whole pipeline in a few minutes
	@$(HDCN) demo $(engine) $(overwrite)

doctor: $(installation) ## check the installed engines and devices
	@$(HDCN) doctor

prototxt: $(installation) ## regenerate prototxt/
	@$(HDCN) prototxt $(recipe) $(call option,data,DATA) $(call option,validation,VALIDATION) \
		$(call option,weights,START) $(overwrite)

# The workers share the cores, so OpenMP's idle threads must not spin.
test: .venv/.dev ## run the tests, on real Caffe
	OMP_WAIT_POLICY=passive .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev ## run ruff, mypy, import-linter and hadolint
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	cd tools && ../.venv/bin/lint-imports ../pyproject.toml --no-cache
	.venv/bin/hadolint Dockerfile

faults: .venv/.dev ## run the long form of the fault injection tests
	HDCN_KILLS=36 .venv/bin/python -m pytest -s tests/training/test_kills.py

speed: .venv/.dev ## benchmark each feature against its baselines (ONLY="data small" selects parts and sizes)
	.venv/bin/python -m benchmarks $(foreach word,$(ONLY),$(call quote,$(word)))

# It installs nothing: a machine with a GPU often has its own PyTorch, and no network.
gpu-check: python = $(call quote,$(or $(wildcard .venv/bin/python),$(PYTHON)))
gpu-check: ## check the CUDA path, then time it
	$(python) -m hdcn doctor --require torch --gpu
	$(python) -m hdcn doctor --require torch --gpu --precision auto
	$(python) -m benchmarks.gpu $(foreach setting,$(SET),$(call quote,$(setting)))

docker: ## build hdcn-caffe on the base that suits this machine (VARIANT=caffe, torch or cpu)
	@tools/docker/build.sh "$$VARIANT"

clean: $(installation) ## remove our shards and the tools' caches, but no run and no weights
	@$(HDCN) clean $(if $(DATA),"$$DATA") $(call flag,force,FORCE)
	@cd $(call quote,$(dir $(makefile))) && rm -rf build/lib build/bdist.* .hypothesis .mypy_cache .pytest_cache .ruff_cache

# A .venv of another Python, or one whose interpreter is gone, is rebuilt whatever the age of its stamp file.
python_version := $(shell cat .python-version 2>/dev/null)
venv_is_current := $(and $(realpath .venv/bin/python),$(wildcard .venv/lib/python$(python_version)))
.PHONY: stale-venv
.venv/.hdcn: pyproject.toml .python-version $(if $(venv_is_current),,stale-venv)
	$(call quote,$(PYTHON)) tools/install.py
	@touch $@

.venv/.numba: .venv/.hdcn
	.venv/bin/python -m pip install --quiet --editable '.[numba]'
	@touch $@

.venv/.torch: .venv/.hdcn
	.venv/bin/python -c 'import torch' 2>/dev/null || set -- $(call quote,$(TORCH)); \
		.venv/bin/python -m pip install --quiet --editable '.[torch]' "$$@"
	@touch $@

.venv/.dev: .venv/.torch
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	@touch $@
