# The Open MPI components.
#   make [all]        build them
#   make install      build them, and install them in PREFIX/components
#   make uninstall
#   make check        run the suite against a scratch installation
#   make check-apps   the same for real applications, mpi4py's tests and a job across two hosts
include ../capi/library.mk

PREFIX ?= $(HOME)/.openmpi
# The pkg-config package of the Open MPI to build for.
OMPI ?= ompi
CFLAGS ?= -O2 -g
PYTHON ?= python3
# Debian's name, since `mpifort` may be another MPI's.
MPIFORT ?= mpifort.openmpi

BUILD := build
DESTINATION := $(DESTDIR)$(PREFIX)/components
COMPONENTS := mca_btl_shmfifo.so mca_pml_shmfifo.so
PROGRAMS := $(addprefix $(BUILD)/,semantics misuse buffered spawn stuck probes pressure waiting mistakes)
# Each of these is one file in tests/, with a test module of the same name.
SUBJECTS := lifetimes datatypes memcheck overlap
PROGRAMS += $(addprefix $(BUILD)/,$(SUBJECTS))
HEADERS := $(wildcard common/*.h btl/*.h pml/*.h) $(CAPI)/include/shmfifo.h

OMPI_CFLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(OMPI)))
# Open MPI's inline free lists use a 16-byte compare-and-swap.
OMPI_CFLAGS += $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),-mcx16)
OMPI_LIBS = $(shell pkg-config --libs $(OMPI))
COMPILE = $(CC) -std=gnu11 -Wall -Wextra -Werror $(CFLAGS) $(OMPI_CFLAGS)
SHARED_CODE := -fPIC -fvisibility=hidden -fno-plt -flto
LINK = $(CC) -shared $(LDFLAGS) -Wl,--gc-sections,--exclude-libs=ALL
LIBS = $(CAPI_STATIC) -Wl,--no-as-needed $(OMPI_LIBS) -Wl,--as-needed -lpthread -ldl -lm

.DEFAULT_GOAL := all
.PHONY: all install uninstall check check-apps clean series
.SECONDARY:
.SECONDEXPANSION:

all: $(addprefix $(BUILD)/,$(COMPONENTS))

series:
	@pkg-config --exists '$(OMPI) >= 4.1' '$(OMPI) < 4.2' || { \
	    echo "shmfifo needs Open MPI 4.1 with its internal headers (Debian's libopenmpi-dev)," \
	        "but pkg-config finds $$(pkg-config --modversion $(OMPI) 2>/dev/null || echo none)" >&2; \
	    exit 1; }

$(BUILD)/objects/%.o: %.c $(HEADERS) Makefile | series
	@mkdir -p $(@D)
	$(COMPILE) -I$(CAPI)/include $(SHARED_CODE) -c $< -o $@

# Each component is one object, optimized across its files.
objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard $1/*.c common/*.c))
$(BUILD)/btl.o $(BUILD)/pml.o: $(BUILD)/%.o: $$(call objects,$$*)
	$(CC) $(CFLAGS) $(SHARED_CODE) -flinker-output=nolto-rel -r $^ -o $@

# The first link proves that every symbol exists. The second makes those of Open MPI weak, so that
# another series can load the component far enough to be refused: see common/gate.c.
$(BUILD)/mca_%_shmfifo.so: $(BUILD)/%.o $(CAPI_STATIC)
	$(LINK) -Wl,-z,defs $< $(LIBS) -lopen-pal -lopen-rte -o /dev/null
	objcopy -w -W 'ompi_*' -W 'opal_*' -W 'orte_*' -W 'mca_*' $< $(BUILD)/$*.weak.o
	$(LINK) $(BUILD)/$*.weak.o $(LIBS) -o $@

install: all
	install -d "$(DESTINATION)"
	install -m755 $(addprefix $(BUILD)/,$(COMPONENTS)) "$(DESTINATION)"

uninstall:
	rm -f $(foreach component,$(COMPONENTS),"$(DESTINATION)/$(component)")

$(BUILD)/semantics: $(wildcard tests/semantics/*.c)
$(BUILD)/waiting: $(wildcard tests/waiting/*.[ch])
$(BUILD)/misuse $(BUILD)/buffered $(BUILD)/spawn $(BUILD)/stuck $(BUILD)/probes: $(BUILD)/%: tests/%.c
$(addprefix $(BUILD)/,$(SUBJECTS)): $(BUILD)/%: tests/%.c
$(BUILD)/mistakes: tests/reports/mistakes.c
$(BUILD)/pressure: ../benches/mpi/pressure.c
$(PROGRAMS): $(wildcard tests/semantics/*.h) | series
	@mkdir -p $(@D)
	$(COMPILE) -pthread $(filter %.c,$^) $(OMPI_LIBS) -o $@

$(BUILD)/grid: tests/reports/grid.cc | series
	$(CXX) -Wall -Wextra -Werror -O2 -g $(OMPI_CFLAGS) $< $(OMPI_LIBS) -o $@

$(BUILD)/halo: tests/reports/halo.f90 | series
	$(MPIFORT) -Wall -Wextra -Werror -O2 -g $< -o $@

$(BUILD)/other_%.so: tests/other_%.c | series
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< -o $@

$(BUILD)/shmfifo: FORCE
	@mkdir -p $(@D)
	$(CARGO) build --quiet --manifest-path ../Cargo.toml --target-dir $(dir $(CAPI_BUILD)) --bin shmfifo
	ln -sf $(dir $(CAPI_BUILD))debug/shmfifo $@

# TESTS may name some, as in TESTS='-k deadlock'.
check: all $(PROGRAMS) $(addprefix $(BUILD)/,grid halo other_series.so other_layout.so shmfifo)
	cd tests && $(PYTHON) -B -m unittest -v $(TESTS) test_install test_semantics test_pressure test_waiting test_inspect \
	    $(addprefix test_,$(SUBJECTS)) test_layouts test_reports

check-apps: all $(PROGRAMS)
	cd tests && $(PYTHON) -B -m unittest -v $(TESTS) test_applications test_hosts test_mpi4py

clean:
	rm -rf $(BUILD)
