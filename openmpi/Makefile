# The Open MPI components. docs/open-mpi.md explains the variables below.
#   make [all]           build them, and run a two-rank job over them
#   make install         the same, and install them in PREFIX/components, for one user
#   make install-site    the same in Open MPI's own directory, for all. DESTDIR goes before either
#   make uninstall, make uninstall-site
#   make check-short     run a few tests of the site mode against a scratch installation
#   make check           the same for the whole suite
#   make check-series    the same for the part of it that depends most on Open MPI's series
#   make check-hosts     the same for jobs across two network namespaces, and others that need root
#   make check-hangs     the same for hangs across machines, among 256 ranks and in Python, as root
#   make check-slurm     the same for jobs under srun, on the cluster of .ci/slurm
#   make check-generated compare the site mode with stock on the programs of SEEDS, as root. `make plans` describes them
#   make check-apps      the same for real applications, mpi4py's tests and the largest messages
include ../capi/library.mk

PREFIX ?= $(HOME)/.openmpi
# The Open MPI to build for: its prefix, its pkg-config package or the path of its ompi.pc.
OMPI ?= $(patsubst %/bin/ompi_info,%,$(realpath $(shell command -v ompi_info)))
# Its source, if it lacks the internal headers, and further options for that source's configure.
OMPI_SOURCE ?=
OMPI_CONFIGURE ?=
LAUNCHER ?= $(call tool,mpirun) --allow-run-as-root --oversubscribe
CFLAGS ?= -O2 -g
PYTHON ?= python3

# A path as the user meant it: from where make was started, and with ~ for the home directory.
typed = $(abspath $(if $(filter-out /% ~/%,$1),$(or $(PWD),$(CURDIR))/)$(patsubst ~/%,$(HOME)/%,$1))
IS_PREFIX := $(if $(filter %.pc,$(OMPI)),,$(findstring /,$(OMPI))$(wildcard $(call typed,$(OMPI))/bin/ompi_info))
ROOT := $(if $(IS_PREFIX),$(call typed,$(OMPI)),$(shell pkg-config --variable=prefix $(OMPI) 2>/dev/null))
# Debian's name comes first, since the plain one may be another MPI's.
tool = $(firstword $(wildcard $(ROOT)/bin/$1.openmpi) $(ROOT)/bin/$1)
MPIFORT ?= $(call tool,mpifort)
ABOUT := $(if $(ROOT),$(shell $(call tool,ompi_info) --parsable --path all --config 2>/dev/null | tr -d '" '))
fact = $(patsubst $1:%,%,$(firstword $(filter $1:%,$(ABOUT))))
VERSION := $(if $(ABOUT),$(shell $(call tool,ompi_info) --version | sed -n 's/^Open MPI v//p'))
SERIES := $(basename $(VERSION))

# These two need no Open MPI that works.
ifneq ($(filter-out clean uninstall,$(or $(MAKECMDGOALS),all)),)
ifeq ($(VERSION),)
$(error shmfifo finds no ompi_info that runs $(if $(OMPI),for OMPI=$(OMPI),on the path): load Open MPI's module, \
    or give OMPI the prefix that has bin/ompi_info)
else ifeq ($(filter 4.1 5.0 6.0,$(SERIES)),)
$(error shmfifo needs Open MPI 4.1 or 5.0, but $(ROOT) has $(VERSION): give OMPI the prefix of another)
else ifeq ($(call fact,option:dlopen),no)
$(error the Open MPI in $(ROOT) was configured with --disable-dlopen, so it cannot load shmfifo: give OMPI the prefix of another)
endif
OWN_CFLAGS := $(shell $(if $(IS_PREFIX),$(call tool,mpicc) --showme:compile,pkg-config --cflags $(OMPI)))
OMPI_LIBS := $(shell $(if $(IS_PREFIX),$(call tool,mpicc) --showme:link,pkg-config --libs $(OMPI)))
endif

# Each build of Open MPI, and each way to get its headers, has a directory of its own.
SOURCE := $(call typed,$(OMPI_SOURCE))
BUILD := build/$(VERSION)-$(firstword $(shell echo '$(call fact,config:timestamp)' $(OWN_CFLAGS) $(OMPI_LIBS) $(SOURCE) $(OMPI_CONFIGURE) | cksum))
# The loader knows this name.
NAME := $(shell printf %s $(or $(call fact,path:prefix),$(ROOT)) | tail -c 200 | tr / -)
LIBRARY := libshmfifo-openmpi-$(SERIES)$(NAME).so
LOADERS := mca_btl_shmfifo.so mca_pml_shmfifo.so mca_coll_shmfifo.so
OWN_DIRECTORY := $(call fact,path:pkglibdir)
DIRECTORY = $(call typed,$(PREFIX))/components
install-site uninstall-site: DIRECTORY = $(OWN_DIRECTORY)
DESTINATION = $(DESTDIR)$(DIRECTORY)
# Debian 13's mpirun hands this line of PMIx's to the ranks, in place of Open MPI's own path.
PMIX_FILE = $(shell pkg-config --variable=prefix pmix 2>/dev/null)/share/pmix-mca-params.conf
HIDING = ^mca_base_component_path
PROGRAMS := $(addprefix $(BUILD)/,semantics pressure waiting mistakes harmless hangs accelerated generated)
# Each of these is one file in tests/.
SINGLES := $(addprefix $(BUILD)/,misuse buffered spawn stuck probes lifetimes datatypes memcheck overlap site parity large callback collectives)
PROGRAMS += $(SINGLES)
HEADERS := $(wildcard common/*.h loader/*.h btl/*.h pml/*.h coll/*.h site/*.h) $(wildcard $(CAPI)/include/*.h)
SOURCES := $(wildcard common/*.c btl/*.c pml/*.c site/*.c) loader/entry.c
# Open MPI 6 has changed the arguments of every collective.
SOURCES += $(if $(filter 6.0,$(SERIES)),,$(wildcard coll/*.c))

# Open MPI's headers include some that it does not install.
OMPI_CFLAGS := $(patsubst -I%,-isystem %,$(OWN_CFLAGS)) @$(BUILD)/flags -idirafter missing
# Open MPI's inline free lists use a 16-byte compare-and-swap.
OMPI_CFLAGS += $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),-mcx16)
COMPILE = $(CC) -std=gnu11 -Wall -Wextra -Werror $(CFLAGS) $(OMPI_CFLAGS)
SHARED_CODE := -fPIC -fvisibility=hidden -fno-plt -flto
# There is no search path in these files, so they take the libmpi that the program has loaded.
LINK = $(SHARED_CODE) -shared $(LDFLAGS) -Wl,--gc-sections,--exclude-libs=ALL,-z,nodelete \
    $(filter -L%,$(OMPI_LIBS)) -Wl,--no-as-needed -lmpi -Wl,--as-needed -lpthread -ldl -lm

.DEFAULT_GOAL := all
.PHONY: all install install-site uninstall uninstall-site programs check check-short check-series check-hosts check-hangs check-slurm check-generated plans check-apps clean
.SECONDARY:
.DELETE_ON_ERROR:

COMPONENTS := $(addprefix $(BUILD)/components/,$(LIBRARY) $(LOADERS))
IS_TRIED = $(filter-out none,$(LAUNCHER))
all: $(COMPONENTS) $(if $(IS_TRIED),$(BUILD)/tried)

# Where the compiler finds the internal headers. From 5.0 on, those include PMIx's.
$(BUILD)/flags: install/headers
	@mkdir -p $(@D)
ifeq ($(SOURCE),)
	@echo $(if $(filter 4.1,$(SERIES)),,$(patsubst -I%,-isystem %,$(shell pkg-config --cflags pmix 2>/dev/null))) >$@
	@$(COMPILE) -E common/series.h >/dev/null || { \
	    echo "shmfifo: Open MPI $(VERSION) in $(ROOT) lacks its internal headers: add OMPI_SOURCE=openmpi-$(VERSION).tar.bz2," \
	        "or that release's source directory. Debian has them in libopenmpi-dev, and 5.0 also needs libpmix-dev and pkg-config" >&2; exit 1; }
else
	@install/headers $(call tool,ompi_info) "$(SOURCE)" $(BUILD)/headers $(OMPI_CONFIGURE) >$@
endif

$(BUILD)/objects/%.o: %.c $(HEADERS) Makefile $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) -I$(CAPI)/include $(SHARED_CODE) -c $< -o $@

$(BUILD)/components/$(LIBRARY): $(SOURCES:%.c=$(BUILD)/objects/%.o) $(CAPI_STATIC)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -flto-partition=one $^ $(LINK) -o $@

$(BUILD)/components/mca_%_shmfifo.so: loader/loader.c $(BUILD)/objects/common/asking.o
	@mkdir -p $(@D)
	$(COMPILE) -DFRAMEWORK='"$*"' -DCOMPONENT=mca_$*_shmfifo_component $^ $(LINK) -o $@

$(BUILD)/tried: $(COMPONENTS) $(BUILD)/trial install/trial
	install/trial $(abspath $(BUILD))/components:$(OWN_DIRECTORY) $(abspath $(BUILD))/trial $(LAUNCHER)
	@touch $@

install install-site: all
	@install -d "$(DESTINATION)" && install -m755 $(COMPONENTS) "$(DESTINATION)" || { \
	    echo "shmfifo: cannot write in $(DESTINATION): use sudo, or \`install PREFIX=DIR\` with a directory of your own" >&2; exit 1; }
	@echo "Installed shmfifo $(RELEASE) for Open MPI $(VERSION) of $(ROOT) in $(DESTINATION)." \
	    "$(if $(IS_TRIED),A two-rank job ran over it,No job has tried it)."
	@$(if $(filter $(HOME)/.openmpi/components $(OWN_DIRECTORY),$(DIRECTORY)),:,printf '%s\n' "To let Open MPI find it:" \
	    "  export OMPI_MCA_opal_mca_base_component_path=$(DIRECTORY):$(OWN_DIRECTORY)")
	@if [ $(SERIES) = 5.0 ] && [ $(call tool,mpirun) = /usr/bin/mpirun.openmpi ] && grep -qs $(HIDING) $(PMIX_FILE); then \
	    echo "shmfifo: warning: a line that PMIx does not need makes this mpirun hide all components from its ranks." \
	        "Remove it with:" >&2; \
	    echo "  sudo sed -i '/$(HIDING)/d' $(PMIX_FILE)" >&2; \
	    echo "or, without root:" >&2; \
	    echo "  export OMPI_MCA_opal_mca_base_component_path=$(DIRECTORY)" >&2; fi

# The loaders stay while another Open MPI needs them.
uninstall uninstall-site:
	rm -f "$(DESTINATION)"/libshmfifo-openmpi-?.?$(NAME).so
	@ls "$(DESTINATION)"/libshmfifo-openmpi-*.so >/dev/null 2>&1 || rm -f $(LOADERS:%="$(DESTINATION)/%")

$(BUILD)/semantics: $(wildcard tests/semantics/*.c)
$(BUILD)/waiting: $(wildcard tests/waiting/*.[ch])
$(BUILD)/generated: $(wildcard tests/generated/*.[ch])
$(SINGLES): $(BUILD)/%: tests/%.c
$(BUILD)/trial: install/trial.c
$(BUILD)/accelerated: tests/accelerator/main.c
$(BUILD)/mistakes: tests/reports/mistakes.c
$(BUILD)/harmless: tests/reports/harmless.c
$(BUILD)/hangs: tests/reports/hangs.c
$(BUILD)/pressure: ../benches/mpi/pressure.c
$(PROGRAMS) $(BUILD)/trial: $(wildcard tests/semantics/*.h) $(BUILD)/flags
	$(COMPILE) -pthread $(filter %.c,$^) $(OMPI_LIBS) -ldl -o $@

$(BUILD)/grid: tests/reports/grid.cc $(BUILD)/flags
	$(CXX) -Wall -Wextra -Werror -O2 -g $(OMPI_CFLAGS) $< $(OMPI_LIBS) -o $@

$(BUILD)/halo: tests/reports/halo.f90 $(BUILD)/flags
	OMPI_FC=gfortran $(MPIFORT) -Wall -Wextra -Werror -O2 -g $< -o $@

$(BUILD)/plugin.so: tests/reports/plugin.c $(BUILD)/flags
	$(COMPILE) -fPIC -shared $< -o $@

PRELOADED := $(patsubst tests/%.c,$(BUILD)/%.so,$(wildcard tests/other_*.c))
$(BUILD)/other_%.so: tests/other_%.c $(BUILD)/flags
	$(COMPILE) -fPIC -shared $< -o $@

$(BUILD)/mca_accelerator_mock.so: tests/accelerator/component.c $(BUILD)/flags
	$(COMPILE) -fPIC -shared $< -o $@

# The command is the one that `cargo test --workspace` builds.
$(BUILD)/shmfifo: FORCE
	@mkdir -p $(@D)
	$(CARGO) test --quiet --manifest-path ../Cargo.toml --workspace --no-run --test cli
	ln -sf $(dir $(CAPI_BUILD))debug/shmfifo $@

programs: all $(PROGRAMS) $(PRELOADED) $(addprefix $(BUILD)/,grid halo plugin.so shmfifo)

# TESTS may name some, as in TESTS='-k deadlock'. With SITE=on, the site mode stands in for the PML.
SUITE := semantics pressure waiting inspect lifetimes datatypes memcheck reports
ifneq ($(SITE),on)
SUITE += compare harmless install layouts overlap site
endif
ifneq ($(SERIES),6.0)
SUITE += collectives
WATCHED = $(if $(filter on,$(SITE)),,test_watchdog.$1)
endif
APPS := mpi4py large
ifeq ($(SERIES),4.1)
# They are Debian 12's binaries.
APPS += applications
else
SUITE += five
programs: $(BUILD)/mca_accelerator_mock.so
endif
IN_TESTS = cd tests && OMPI=$(if $(IS_PREFIX),$(ROOT),$(OMPI)) OMPI_SOURCE=$(SOURCE) ROOT=$(ROOT) SERIES=$(SERIES) \
    BUILD=$(BUILD) SITE=$(SITE) $(PYTHON) -B
UNITTEST = $(IN_TESTS) -m unittest -v $(TESTS)

check: programs
	$(UNITTEST) $(addprefix test_,$(SUITE)) $(call WATCHED,OneMachine)

check-series: programs
	$(UNITTEST) $(addprefix test_,$(filter-out compare inspect memcheck overlap pressure waiting,$(SUITE)))

# What every release must pass. It needs neither Fortran nor root.
check-short: SITE = on
check-short: all $(PRELOADED) $(addprefix $(BUILD)/,semantics site pressure mistakes misuse collectives datatypes)
	$(UNITTEST) test_site test_collectives test_datatypes

# check-hangs has all the watchdog's tests across machines.
QUICKEST := a_rank_in_the_hosts_receives_has_their_sources_and_tags a_job_in_which_only_two_ranks_move_slowly_is_left_alone
check-hosts: programs
	$(UNITTEST) test_hosts test_parity test_generated $(foreach test,$(QUICKEST),$(call WATCHED,TwoMachines.test_$(test)))

check-hangs: programs
	$(UNITTEST) test_watchdog.TwoMachines test_watchdog.Crowd test_watchdog.Python

check-slurm: all $(addprefix $(BUILD)/,semantics pressure mistakes hangs stuck shmfifo)
	$(UNITTEST) test_slurm

# PREBUILT may give the absolute path of a directory of components, to test in place of this tree's.
SEEDS ?= 1-200
check-generated plans: $(BUILD)/generated
	$(IN_TESTS) sweep.py $(if $(filter plans,$@),plan,judge) $(SEEDS)

check-apps: programs
	$(UNITTEST) $(addprefix test_,$(APPS))

clean:
	rm -rf build
