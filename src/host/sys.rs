//! The socket options that no crate sets.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;

use socket2::Socket;

/// Sets an option whose structure is made of 32-bit words, as all of packet(7)'s can be.
pub(crate) fn set_option(
    socket: &Socket,
    level: c_int,
    option: c_int,
    words: &[u32],
) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `words`.
    check(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            option,
            words.as_ptr().cast(),
            size_of_val(words) as u32,
        )
    })
}

/// Turns what a system call returned into its error.
pub(crate) fn check(result: c_int) -> io::Result<()> {
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
