//! The C interface: the process-wide pools and their raw interface, with error codes.
//!
//! `include/cuslab.h` is generated from this module by cbindgen, so its doc comments speak C.

#![allow(non_camel_case_types, reason = "the names are those of the header")]

mod config;
mod error;
mod memory;
mod pool;
mod status;

use std::ffi::c_char;

use error::Failure;

/// Rises with each change that breaks compiled callers. New functions, new error codes and new
/// fields at the end of a struct do not.
pub const CUSLAB_ABI_VERSION: u32 = 1;

/// The CUSLAB_ABI_VERSION that the library was built with.
#[unsafe(no_mangle)]
pub extern "C" fn cuslab_abi_version() -> u32 {
    CUSLAB_ABI_VERSION
}

/// The library's release, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn cuslab_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[inline]
fn required<T>(argument: Option<T>, name: &'static str) -> Result<T, Failure> {
    // `ok_or` would make and drop the failure on every call.
    match argument {
        Some(argument) => Ok(argument),
        None => Err(Failure::Null(name)),
    }
}
