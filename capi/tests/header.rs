//! The committed header is what cbindgen makes of the source.

use std::fs;
use std::path::Path;

#[test]
fn the_header_is_current() {
    let capi = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(capi.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(capi.join("src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);

    let header = capi.join("include/shmfifo.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read(&header).unwrap() == generated, "it is stale: run `make -C capi header`");
}
