# The C library.
#   make [all]        build libshmfifo_capi.a and libshmfifo_capi.so under Cargo's target directory
#   make install      install them as libshmfifo, with the headers and shmfifo.pc, under PREFIX
#   make uninstall
#   make check        install into a scratch prefix, and run the example against each library
#   make header       regenerate include/shmfifo.h
include library.mk

PREFIX ?= $(HOME)/.local
LIB := $(DESTDIR)$(PREFIX)/lib
INCLUDE := $(DESTDIR)$(PREFIX)/include

.DEFAULT_GOAL := all
.PHONY: all install uninstall check header

all: $(CAPI_STATIC)

install: all
	install -Dm644 -t "$(INCLUDE)" include/*.h
	install -Dm644 $(CAPI_STATIC) "$(LIB)/libshmfifo.a"
	install -Dm755 $(CAPI_STATIC:.a=.so) "$(LIB)/$(CAPI_SONAME)"
	ln -sf $(CAPI_SONAME) "$(LIB)/libshmfifo.so"
	install -d "$(LIB)/pkgconfig"
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(RELEASE)|' shmfifo.pc.in >"$(LIB)/pkgconfig/shmfifo.pc"

uninstall:
	rm -f "$(INCLUDE)/shmfifo.h" "$(INCLUDE)/shmfifo_inline.h" "$(LIB)/pkgconfig/shmfifo.pc"
	rm -f "$(LIB)/libshmfifo.a" "$(LIB)/libshmfifo.so" "$(LIB)/$(CAPI_SONAME)"

check: all
	MAKE="$(MAKE)" tests/installed

header:
	UPDATE_HEADER=1 $(CARGO) test -p shmfifo-capi --test header
