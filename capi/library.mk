# How to build the C library, for every Makefile that needs it.
CAPI := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
CARGO ?= cargo
RELEASE := $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(CAPI)/../Cargo.toml)
# A directory of its own, because a plain `cargo build` makes files of the same names.
CAPI_BUILD := $(abspath $(or $(CARGO_TARGET_DIR),$(CAPI)/../target))/capi
CAPI_STATIC := $(CAPI_BUILD)/release/libshmfifo_capi.a
CAPI_SONAME := libshmfifo.so.1

# Leaving out the rlib allows link-time optimization. Cargo knows whether anything has changed.
$(CAPI_STATIC): FORCE
	$(CARGO) rustc --quiet --release --manifest-path $(CAPI)/Cargo.toml --target-dir $(CAPI_BUILD) \
	    --crate-type staticlib,cdylib -- -C link-arg=-Wl,-soname,$(CAPI_SONAME)

.PHONY: FORCE
