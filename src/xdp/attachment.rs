//! A program on an interface: how it gets there, and why it may not.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use super::sys::{Link, Mode};
use super::{Program, failed};
use crate::Result;
use crate::base::error::bail;
use crate::base::text::printable;
use crate::capture::live::links::{self, Framing};

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Generic => "generic",
            Self::Native => "native",
        }
    }
}

/// Holds a program on an interface, until this goes or the process does, unless it is pinned.
pub(crate) struct Attachment {
    pub(super) link: Link,
    pub(super) framing: Framing,
    pub(super) pin: Option<PathBuf>,
    pub index: u32,
    pub mode: Mode,
    /// Why the mode isn't native, if that was tried.
    pub native_refusal: Option<String>,
}

impl Attachment {
    /// Attaches in the `wanted` mode. Without one, it tries the driver first. It never replaces a program.
    pub fn new(
        program: &mut Program,
        name: &str,
        interface: &links::Link,
        wanted: Option<Mode>,
    ) -> Result<Self> {
        let doing = format!("attaching XDP to {name}");
        if interface.framing() == Framing::Other {
            bail!(
                "{doing}: the kernel program reads only Ethernet and raw IP, and this link is neither; use monitor"
            );
        }
        let descriptor = program.descriptor_for(interface.framing())?;
        let mut mode = wanted.unwrap_or(Mode::Native);
        let mut link = Link::attach(descriptor, interface.index, mode);
        let mut native_refusal = None;
        if let (Err(error), Mode::Native) = (&link, mode)
            && !matches!(
                error.raw_os_error(),
                Some(libc::EBUSY | libc::EEXIST | libc::EPERM | libc::ENODEV)
            )
        {
            let refusal = describe_refusal(interface, descriptor, error);
            if wanted.is_some() {
                bail!(
                    "{doing} in native mode: {refusal}; --xdp-mode auto falls back on generic mode"
                );
            }
            native_refusal = Some(refusal);
            mode = Mode::Generic;
            link = Link::attach(descriptor, interface.index, mode);
        }
        if link.is_err()
            && !interface.has_xdp()
            && let Some(master) = interface
                .master
                .and_then(|index| links::by_index(index).ok())
            && master.has_xdp()
        {
            bail!(
                "{doing}: it is a port of {0}, whose XDP program already sees its packets; name only {0}",
                master.name
            );
        }
        Ok(Self {
            link: link.map_err(failed(&doing))?,
            framing: interface.framing(),
            pin: None,
            index: interface.index,
            mode,
            native_refusal,
        })
    }

    /// Does the part of [`Self::hand_to`] that may well fail, and changes nothing.
    pub fn prepare(&self, program: &mut Program) -> Result<()> {
        program.descriptor_for(self.framing).map(drop)
    }

    /// Puts `program` in the place of the one that is attached. If that fails, the old one stays.
    pub fn hand_to(&self, program: &mut Program) -> Result<()> {
        match self.link.update(program.descriptor_for(self.framing)?) {
            // The interface has gone, and is attached afresh if it comes back.
            Err(error) if error.raw_os_error() == Some(libc::ENOLINK) => Ok(()),
            outcome => outcome.map_err(failed("swapping the XDP program")),
        }
    }

    /// Whether the interface was deleted or left the namespace, or someone detached the program.
    pub fn is_lost(&self) -> bool {
        self.link.info().is_ok_and(|info| info.interface_index == 0)
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    /// Ends the dropping, pinned or not.
    pub fn remove(self) -> io::Result<()> {
        self.link.detach()?;
        self.pin.map_or(Ok(()), std::fs::remove_file)
    }
}

fn describe_refusal(interface: &links::Link, program: BorrowedFd<'_>, error: &io::Error) -> String {
    match links::native_xdp_refusal(interface.index, program) {
        Some(words) => printable(&words).into(),
        None => format!(
            "the driver gave no reason but `{error}`, at an MTU of {}",
            interface.mtu
        ),
    }
}
