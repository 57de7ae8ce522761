//! Keeps a statically linked glibc from loading the host's libraries.
//!
//! A static glibc still loads the modules that nsswitch.conf names, such as `systemd` and `sss`.
//! They were built for the host's glibc, and can crash in another. The `files` and `dns` modules
//! are built in.

use std::ffi::{c_char, c_int};

/// Makes glibc look up users and hosts with its built-in modules only. Call it before starting any
/// thread.
#[expect(unsafe_code)]
pub(crate) fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: this is the declaration in <nss.h>, and both strings are static and end in NUL.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
