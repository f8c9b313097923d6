# The Open MPI components, for the Open MPI that pkg-config finds.
#   make [all]           build them
#   make install         build them, and install them in PREFIX/components, for one user
#   make install-site    the same in Open MPI's own directory, for all. DESTDIR goes before either
#   make uninstall, make uninstall-site
#   make check           run the suite against a scratch installation
#   make check-hosts     the same for jobs across two network namespaces, and others that need root
#   make check-hangs     the same for hangs across machines, among 256 ranks and in Python, as root
#   make check-generated compare the site mode with stock on the programs of SEEDS, as root. `make plans` describes them
#   make check-apps      the same for real applications, mpi4py's tests and the largest messages
include ../capi/library.mk

PREFIX ?= $(HOME)/.openmpi
# The pkg-config package of the Open MPI to build for, or the path of its ompi.pc.
OMPI ?= ompi
CFLAGS ?= -O2 -g
PYTHON ?= python3

VERSION := $(shell pkg-config --modversion $(OMPI) 2>/dev/null)
SERIES := $(basename $(VERSION))
# Debian's name comes first, since the plain one may be another MPI's.
tool = $(firstword $(wildcard $(addprefix $(shell pkg-config --variable=prefix $(OMPI))/bin/$1,.openmpi) \
    $(shell pkg-config --variable=prefix $(OMPI))/bin/$1) $1)
MPIFORT ?= $(call tool,mpifort)

# Each Open MPI gets a directory of its own.
BUILD := build/$(VERSION)-$(firstword $(shell pkg-config --cflags --libs $(OMPI) 2>/dev/null | cksum))
LIBRARY := libshmfifo-openmpi-$(SERIES).so
LOADERS := mca_btl_shmfifo.so mca_pml_shmfifo.so mca_coll_shmfifo.so
DIRECTORY = $(PREFIX)/components
install-site uninstall-site: DIRECTORY = $(or $(shell $(call tool,ompi_info) --parsable --path pkglibdir | cut -d: -f3-), \
    $(error ompi_info does not give Open MPI's directory: set DIRECTORY to it))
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

# Open MPI's headers include some that it does not install, and from 5.0 on those of PMIx.
OMPI_CFLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(OMPI)) \
    $(if $(filter 4.1,$(SERIES)),,$(shell pkg-config --cflags pmix 2>/dev/null))) -idirafter missing
# Open MPI's inline free lists use a 16-byte compare-and-swap.
OMPI_CFLAGS += $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),-mcx16)
OMPI_LIBS = $(shell pkg-config --libs $(OMPI))
COMPILE = $(CC) -std=gnu11 -Wall -Wextra -Werror $(CFLAGS) $(OMPI_CFLAGS)
SHARED_CODE := -fPIC -fvisibility=hidden -fno-plt -flto
# There is no search path in these files, so they take the libmpi that the program has loaded.
LINK = $(SHARED_CODE) -shared $(LDFLAGS) -Wl,--gc-sections,--exclude-libs=ALL,-z,nodelete \
    $(shell pkg-config --libs-only-L $(OMPI)) -Wl,--no-as-needed -lmpi -Wl,--as-needed -lpthread -ldl -lm

.DEFAULT_GOAL := all
.PHONY: all install install-site uninstall uninstall-site programs check check-hosts check-hangs check-generated plans check-apps clean series
.SECONDARY:

all: $(addprefix $(BUILD)/,$(LIBRARY) $(LOADERS))

series:
	@$(if $(filter 4.1 5.0 6.0,$(SERIES)),:,echo "shmfifo needs Open MPI 4.1 or 5.0 (Debian's libopenmpi-dev)," \
	    "but pkg-config finds $(or $(VERSION),none)" >&2; exit 1)
	@$(COMPILE) -E common/series.h >/dev/null || { \
	    echo "shmfifo needs the internal headers of Open MPI $(VERSION): install Debian's libopenmpi-dev" \
	        "and libpmix-dev, or configure Open MPI with --with-devel-headers" >&2; exit 1; }

$(BUILD)/objects/%.o: %.c $(HEADERS) Makefile | series
	@mkdir -p $(@D)
	$(COMPILE) -I$(CAPI)/include $(SHARED_CODE) -c $< -o $@

$(BUILD)/$(LIBRARY): $(SOURCES:%.c=$(BUILD)/objects/%.o) $(CAPI_STATIC)
	$(CC) $(CFLAGS) -flto-partition=one $^ $(LINK) -o $@

$(BUILD)/mca_%_shmfifo.so: loader/loader.c $(BUILD)/objects/common/asking.o
	$(COMPILE) -DFRAMEWORK='"$*"' -DCOMPONENT=mca_$*_shmfifo_component $^ $(LINK) -o $@

install install-site: all
	install -d "$(DESTINATION)"
	install -m755 $(addprefix $(BUILD)/,$(LIBRARY) $(LOADERS)) "$(DESTINATION)"
	@if [ $(SERIES) = 5.0 ] && [ $(call tool,mpirun) = /usr/bin/mpirun.openmpi ] && grep -qs $(HIDING) $(PMIX_FILE); then \
	    echo "shmfifo: warning: a line that PMIx does not need makes this mpirun hide all components from its ranks." \
	        "Remove it with:" >&2; \
	    echo "  sudo sed -i '/$(HIDING)/d' $(PMIX_FILE)" >&2; \
	    echo "or, without root:" >&2; \
	    echo "  export OMPI_MCA_opal_mca_base_component_path=$(DIRECTORY)" >&2; fi

# The loaders stay while another series needs them.
uninstall uninstall-site:
	rm -f "$(DESTINATION)/$(LIBRARY)"
	ls "$(DESTINATION)"/libshmfifo-openmpi-*.so >/dev/null 2>&1 || rm -f $(LOADERS:%="$(DESTINATION)/%")

$(BUILD)/semantics: $(wildcard tests/semantics/*.c)
$(BUILD)/waiting: $(wildcard tests/waiting/*.[ch])
$(BUILD)/generated: $(wildcard tests/generated/*.[ch])
$(SINGLES): $(BUILD)/%: tests/%.c
$(BUILD)/accelerated: tests/accelerator/main.c
$(BUILD)/mistakes: tests/reports/mistakes.c
$(BUILD)/harmless: tests/reports/harmless.c
$(BUILD)/hangs: tests/reports/hangs.c
$(BUILD)/pressure: ../benches/mpi/pressure.c
$(PROGRAMS): $(wildcard tests/semantics/*.h) | series
	@mkdir -p $(@D)
	$(COMPILE) -pthread $(filter %.c,$^) $(OMPI_LIBS) -ldl -o $@

$(BUILD)/grid: tests/reports/grid.cc | series
	@mkdir -p $(@D)
	$(CXX) -Wall -Wextra -Werror -O2 -g $(OMPI_CFLAGS) $< $(OMPI_LIBS) -o $@

$(BUILD)/halo: tests/reports/halo.f90 | series
	@mkdir -p $(@D)
	OMPI_FC=gfortran $(MPIFORT) -Wall -Wextra -Werror -O2 -g $< -o $@

$(BUILD)/plugin.so: tests/reports/plugin.c | series
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< -o $@

$(BUILD)/other_%.so: tests/other_%.c | series
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< -o $@

$(BUILD)/mca_accelerator_mock.so: tests/accelerator/component.c | series
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< -o $@

# The command is the one that `cargo test --workspace` builds.
$(BUILD)/shmfifo: FORCE
	@mkdir -p $(@D)
	$(CARGO) test --quiet --manifest-path ../Cargo.toml --workspace --no-run --test cli
	ln -sf $(dir $(CAPI_BUILD))debug/shmfifo $@

programs: all $(PROGRAMS) $(addprefix $(BUILD)/,grid halo plugin.so other_series.so other_layout.so other_collectives.so shmfifo)

# TESTS may name some, as in TESTS='-k deadlock'. With SITE=on, the site mode stands in for the PML.
SUITE := semantics pressure waiting inspect lifetimes datatypes memcheck reports
ifneq ($(SITE),on)
SUITE += harmless install layouts overlap site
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
IN_TESTS = cd tests && OMPI=$(OMPI) BUILD=$(BUILD) SITE=$(SITE) $(PYTHON) -B
UNITTEST = $(IN_TESTS) -m unittest -v $(TESTS)

check: programs
	$(UNITTEST) $(addprefix test_,$(SUITE)) $(call WATCHED,OneMachine)

# check-hangs has all the watchdog's tests across machines.
QUICKEST := a_rank_in_the_hosts_receives_has_their_sources_and_tags a_job_in_which_only_two_ranks_move_slowly_is_left_alone
check-hosts: programs
	$(UNITTEST) test_hosts test_parity test_generated $(foreach test,$(QUICKEST),$(call WATCHED,TwoMachines.test_$(test)))

check-hangs: programs
	$(UNITTEST) test_watchdog.TwoMachines test_watchdog.Crowd test_watchdog.Python

# PREBUILT may give the absolute path of a directory of components, to test in place of this tree's.
SEEDS ?= 1-200
check-generated plans: $(BUILD)/generated
	$(IN_TESTS) sweep.py $(if $(filter plans,$@),plan,judge) $(SEEDS)

check-apps: programs
	$(UNITTEST) $(addprefix test_,$(APPS))

clean:
	rm -rf build
