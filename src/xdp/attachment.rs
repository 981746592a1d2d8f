//! Attaches a program to an interface, and explains why that may fail.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::{fs, io};

use super::hook::Hook;
use super::job::Job;
use super::maps::failed;
use super::pins::{PREFIX, Pins};
use super::sys::{Link, Mode};
use super::{Program, hook, states};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::text::printable;
use crate::host::links::{self, Framing};

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Generic => "generic",
            Self::Native => "native",
        }
    }
}

/// Holds a program on an interface. Unless the attachment is pinned, it ends when this value is
/// dropped or the process ends.
pub(crate) struct Attachment {
    pub(super) link: Link,
    pub(super) framing: Framing,
    pub(super) pin: Option<PathBuf>,
    pub(super) egress: Hook,
    /// Why the tc program is not attached, although the policy needs it. XDP drops all the same.
    pub egress_failure: Option<String>,
    pub index: u32,
    pub mode: Mode,
    /// Why the driver refused the program, if native mode was tried.
    pub native_refusal: Option<String>,
}

impl Attachment {
    /// Attaches in the `wanted` mode. If no mode is wanted, native mode is tried first. An attached
    /// program is never replaced.
    pub fn new(
        program: &mut Program,
        name: &str,
        interface: &links::Link,
        wanted: Option<Mode>,
    ) -> Result<Self> {
        if interface.framing() == Framing::Other {
            bail!(
                "attaching XDP to {name}: the kernel program reads only Ethernet and raw IP, and this link is neither; use monitor"
            );
        }
        let (link, mode, native_refusal) = attach_xdp(program, name, interface, wanted)?;
        let mut attachment = Self {
            link,
            egress: Hook::new(Job::Outgoing, interface.index, None),
            egress_failure: None,
            framing: interface.framing(),
            pin: None,
            index: interface.index,
            mode,
            native_refusal,
        };
        attachment.hand_egress_to(program).at(name)?;
        Ok(attachment)
    }

    /// Moves a program in generic mode into the driver, if the driver accepts it. The kernel allows
    /// only one mode at a time, so a tc program does the dropping during the change.
    pub fn try_native_mode(
        &mut self,
        program: &mut Program,
        interface: &links::Link,
    ) -> Result<()> {
        let mut stand_in = Hook::new(Job::StandIn, self.index, None);
        stand_in.attach(program, self.framing)?;
        self.link.detach().at("leaving generic mode")?;
        let (link, mode, native_refusal) = attach_xdp(program, &interface.name, interface, None)?;
        self.link = link;
        self.mode = mode;
        self.native_refusal = native_refusal;
        match &self.pin {
            Some(pin) => self.link.pin(pin).at(pin.display()),
            None => Ok(()),
        }
    }

    /// Does the part of [`Self::hand_to`] that is likely to fail, and changes nothing on the
    /// interface.
    pub fn prepare(&self, program: &mut Program) -> Result<()> {
        if program.jobs.contains(&Job::Outgoing) {
            program.hook_entry(Job::Outgoing, self.framing)?;
        }
        program.descriptor_for(self.framing).map(drop)
    }

    /// Puts `program` in the place of the one that is attached. If that fails, the old one stays.
    pub fn hand_to(&mut self, program: &mut Program) -> Result<()> {
        // The interface has gone. If it comes back, the program is attached afresh.
        if self.is_lost() {
            return Ok(());
        }
        self.prepare(program)?;
        // The tc program must track exchanges for the whole time in which the XDP program asks
        // about them. So it is attached first and removed last.
        let needs_egress = program.jobs.contains(&Job::Outgoing);
        if needs_egress {
            self.hand_egress_to(program)?;
        }
        let updated = self.link.update(program.descriptor_for(self.framing)?);
        updated.map_err(failed("swapping the XDP program"))?;
        if !needs_egress {
            self.hand_egress_to(program)?;
        }
        Ok(())
    }

    /// Attaches or swaps the tc program for outgoing packets. It is no error if the interface takes
    /// no tc program, since the lists work without one.
    fn hand_egress_to(&mut self, program: &mut Program) -> Result<()> {
        self.egress_failure = match self.egress.hand_to(program, self.framing) {
            Err(error) if self.egress.is_attached() => return Err(error),
            outcome => outcome.err().map(|error| error.to_string()),
        };
        program.set_blind(self.index, self.egress_failure.is_some())
    }

    /// Attaches the tc program if it is missing. Returns true if it was missing and is attached
    /// now.
    pub fn mend_egress(&mut self, program: &mut Program) -> Result<bool> {
        if !self.egress.is_missing(program) {
            return Ok(false);
        }
        self.hand_egress_to(program)?;
        Ok(self.egress_failure.is_none())
    }

    /// Whether the interface was deleted or left the namespace, or someone detached the program.
    pub fn is_lost(&self) -> bool {
        self.link.info().is_ok_and(|info| info.interface_index == 0)
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    /// Ends the dropping, even if the attachment is pinned.
    pub fn remove(mut self) -> io::Result<()> {
        self.egress.remove();
        self.link.detach()?;
        self.pin.map_or(Ok(()), std::fs::remove_file)
    }
}

/// Returns the link and its mode. If native mode was tried and refused, this also returns the
/// reason.
fn attach_xdp(
    program: &mut Program,
    name: &str,
    interface: &links::Link,
    wanted: Option<Mode>,
) -> Result<(Link, Mode, Option<String>)> {
    let doing = format!("attaching XDP to {name}");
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
            bail!("{doing} in native mode: {refusal}; --xdp-mode auto falls back on generic mode");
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
    Ok((link.map_err(failed(&doing))?, mode, native_refusal))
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

impl Pins {
    /// Returns the attachments that earlier processes left on the interfaces of this network
    /// namespace.
    pub fn attachments(&self) -> Result<Vec<Attachment>> {
        let mut found = Vec::new();
        for (path, link) in self.links()? {
            let info = link.info().at(path.display())?;
            if info.interface_index == 0 {
                hook::remove_pins(&path);
                fs::remove_file(&path).at(path.display())?;
                continue;
            }
            // Another namespace may have the same index, but not the same program.
            let interface = links::by_index(info.interface_index).unwrap_or_default();
            let mode = match Some(info.program_id) {
                id if id == interface.native_program => Mode::Native,
                id if id == interface.generic_program => Mode::Generic,
                _ => continue,
            };
            found.push(Attachment {
                link,
                framing: interface.framing(),
                egress: Hook::new(Job::Outgoing, interface.index, Some(path.clone())),
                egress_failure: None,
                pin: Some(path),
                index: interface.index,
                mode,
                native_refusal: None,
            });
        }
        Ok(found)
    }

    pub fn pin(&self, attachment: &mut Attachment) -> Result<()> {
        if attachment.pin.is_none() {
            let id = attachment.link.info().at(self.directory.display())?.id;
            let path = self.directory.join(format!("{PREFIX}{id}"));
            attachment
                .link
                .pin(&path)
                .at(format_args!("pinning {}", path.display()))?;
            attachment.egress.name = Some(path.clone());
            attachment.egress.pin().at(path.display())?;
            attachment.pin = Some(path);
        }
        Ok(())
    }

    /// Detaches every program, in any namespace. Returns the number of interfaces that had one.
    pub fn detach_all(self) -> Result<u64> {
        let mut count = 0;
        for (path, link) in self.links()? {
            count += u64::from(link.info().at(path.display())?.interface_index != 0);
            link.detach().at(path.display())?;
            // The filter of an old kernel is left to `remove_idle_filters`, since it may be in another namespace.
            Hook::new(Job::Outgoing, 0, Some(path.clone())).remove();
            fs::remove_file(&path).at(path.display())?;
        }
        for (index, hooks) in self.inside_hooks()? {
            count += u64::from(links::by_index(index).is_ok());
            hooks.remove();
        }
        for name in self.file_names()? {
            if name.starts_with(states::PREFIX) {
                let path = self.path_of(&name);
                fs::remove_file(&path).at(path.display())?;
            }
        }
        self.remove_records().at(self.directory.display())?;
        Ok(count)
    }
}

/// Removes the unused tc filters that processes have left on an old kernel. A filter that is in use
/// has an XDP program beside it.
pub(crate) fn remove_idle_filters() {
    for link in links::all()
        .unwrap_or_default()
        .iter()
        .filter(|link| !link.has_xdp())
    {
        Job::Outgoing.filter_on(link.index).remove();
    }
}
