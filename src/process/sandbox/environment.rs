//! The variables that a command gets. They are listed by name, since a key can go by any.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

/// Where toolchains are installed.
const TOOLCHAIN_FOLDERS: &str = "HOME CARGO_HOME RUSTUP_HOME VIRTUAL_ENV CONDA_PREFIX \
    PYENV_ROOT GOROOT GOPATH GOMODCACHE JAVA_HOME NVM_DIR DEVELOPER_DIR SDKROOT";

const HARMLESS: &str = "PATH USER LOGNAME SHELL LANG LANGUAGE TZ NO_COLOR CI TMPDIR \
    CC CXX AR CFLAGS CXXFLAGS LDFLAGS PKG_CONFIG_PATH LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR \
    RUSTUP_TOOLCHAIN RUSTFLAGS RUST_BACKTRACE PYENV_VERSION PYTHONPATH NODE_PATH";

pub fn allowed(extra: &[String]) -> impl Iterator<Item = (OsString, OsString)> {
    let is_allowed = move |name: &str| {
        let usual = HARMLESS.split(' ').chain(TOOLCHAIN_FOLDERS.split(' '));
        name.starts_with("LC_") || usual.chain(extra.iter().map(|name| &**name)).any(|n| n == name)
    };
    env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(is_allowed))
}

/// The folders in which the environment says that programs are installed.
pub fn toolchains() -> impl Iterator<Item = PathBuf> {
    let mut on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // A program in `bin` needs the libraries beside it.
    for folder in on_path.iter_mut().filter(|folder| folder.ends_with("bin")) {
        folder.pop();
    }
    TOOLCHAIN_FOLDERS.split(' ').filter_map(env::var_os).map(PathBuf::from).chain(on_path)
}
