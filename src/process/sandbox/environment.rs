//! The variables that a command gets. They are listed by name, since a key can go by any.

use std::ffi::OsString;

/// Where toolchains are installed.
pub const TOOLCHAIN_FOLDERS: &str = "HOME CARGO_HOME RUSTUP_HOME VIRTUAL_ENV CONDA_PREFIX \
    PYENV_ROOT GOROOT GOPATH GOMODCACHE JAVA_HOME NVM_DIR DEVELOPER_DIR SDKROOT";

const HARMLESS: &str = "PATH USER LOGNAME SHELL LANG LANGUAGE TZ NO_COLOR CI TMPDIR \
    CC CXX AR CFLAGS CXXFLAGS LDFLAGS PKG_CONFIG_PATH LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR \
    RUSTUP_TOOLCHAIN RUSTFLAGS RUST_BACKTRACE PYENV_VERSION PYTHONPATH NODE_PATH";

pub fn allowed(extra: &[String]) -> impl Iterator<Item = (OsString, OsString)> {
    let is_allowed = move |name: &str| {
        let usual = HARMLESS.split(' ').chain(TOOLCHAIN_FOLDERS.split(' '));
        name.starts_with("LC_") || usual.chain(extra.iter().map(|name| &**name)).any(|n| n == name)
    };
    std::env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(is_allowed))
}
