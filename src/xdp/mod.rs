//! The XDP program, and its maps as this process sees them.

mod counts;
mod image;
#[cfg(test)]
mod tests;

use std::error::Error as StdError;
use std::io;

use aya::maps::{Array, ArrayOfMaps, Map};
use aya::programs::links::FdLink;
use aya::programs::{Xdp, XdpMode};
use aya::{Ebpf, EbpfLoader};
pub(crate) use counts::Counters;
use image::Image;

use crate::base::error::{bail, causes};
use crate::capture::live::{Framing, Tether};
use crate::policy::{Match, Policy, Screen};
use crate::{Error, Result};

pub(crate) const OBJECT: &[u8] = aya::include_bytes_aligned!("filter.bpf.o");

/// A loaded program. It judges packets only where it is attached.
pub(crate) struct Program {
    pub ebpf: Ebpf,
    images: ArrayOfMaps<aya::maps::MapData, Image>,
    /// The sizes of the two images.
    pub image_bytes: [u64; 2],
    pub counters: Counters,
}

/// Holds the program on an interface. The kernel detaches it when this goes, or the process does.
pub(crate) struct Attachment {
    _link: FdLink,
    pub interface: Tether,
    pub mode: &'static str,
}

impl Program {
    /// Loads `object`, which is [`OBJECT`] but in benchmarks, with `policy` in force.
    pub fn load(object: &[u8], judged: Match, policy: &Policy) -> Result<Self> {
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .load(object)
            .map_err(failed("loading the XDP program"))?;
        let images = take_map(&mut ebpf, "images")?;
        let counters = Counters::new(&mut ebpf, judged)?;
        let mut program = Self {
            ebpf,
            images,
            image_bytes: [0; 2],
            counters,
        };
        program.set_lists(policy)?;
        program.set_bans(policy)?;
        Ok(program)
    }

    pub fn set_lists(&mut self, policy: &Policy) -> Result<()> {
        self.set_image(
            0,
            &image::create(&policy.compiled.screen, &policy.compiled.blocked)?,
        )
    }

    pub fn set_bans(&mut self, policy: &Policy) -> Result<()> {
        // Until there is a ban, packets are spared a second probe.
        if self.image_bytes[1] == 0 && policy.bans.ranges().next().is_none() {
            return Ok(());
        }
        self.set_image(
            1,
            &image::create(
                &Screen::new(&policy.bans, 0, policy.compiled.seed),
                &policy.bans,
            )?,
        )
    }

    fn set_image(&mut self, slot: usize, image: &Image) -> Result<()> {
        self.images
            .set(slot as u32, image, 0)
            .map_err(failed("swapping the kernel's tables"))?;
        self.image_bytes[slot] = u64::from(image.len()) * image::PAGE_LEN as u64;
        Ok(())
    }

    /// One of the object's entry points, verified by the kernel on first use.
    pub fn entry(&mut self, name: &str) -> Result<&mut Xdp> {
        let Some(aya::programs::Program::Xdp(entry)) = self.ebpf.program_mut(name) else {
            bail!("the XDP object has no program `{name}`")
        };
        if entry.fd().is_err() {
            entry.load().map_err(failed("loading the XDP program"))?;
        }
        Ok(entry)
    }

    /// Attaches in the driver where it can, and else generically. A link never replaces a program.
    pub fn attach(&mut self, interface: &str) -> Result<Attachment> {
        let doing = format!("attaching XDP to {interface}");
        let tether = Tether::new(interface).map_err(failed(&doing))?;
        let entry = match tether.framing().map_err(failed(&doing))? {
            Framing::Ethernet => self.entry("bloomgate")?,
            Framing::Raw => self.entry("bloomgate_raw")?,
            Framing::Other => bail!(
                "{doing}: the kernel program reads only Ethernet and raw IP, and this link is neither; use monitor"
            ),
        };
        let (link, mode) = match entry.attach(interface, XdpMode::Driver) {
            Err(error) if !matches!(os_error(&error), Some(libc::EBUSY | libc::EEXIST)) => {
                (entry.attach(interface, XdpMode::Skb), "generic")
            }
            native => (native, "native"),
        };
        let link = link
            .and_then(|link| entry.take_link(link))
            .map_err(failed(&doing))?;
        // aya falls back to netlink, whose programs outlive the process. Dropping such a link detaches it.
        let Ok(link) = link.try_into() else {
            bail!("{doing}: this kernel has no XDP links; enforce needs Linux 5.10 or later")
        };
        Ok(Attachment {
            _link: link,
            interface: tether,
            mode,
        })
    }
}

fn take_map<M: TryFrom<Map, Error = aya::maps::MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
) -> Result<M> {
    let Some(map) = ebpf.take_map(name) else {
        bail!("the XDP object has no map `{name}`")
    };
    map.try_into().map_err(failed(name))
}

fn os_error(error: &(dyn StdError + 'static)) -> Option<i32> {
    causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}

/// Words a failed BPF call by its likely cause.
fn failed<E: StdError + Send + Sync + 'static>(doing: &str) -> impl FnOnce(E) -> Error {
    move |error| {
        let advice = match os_error(&error) {
            Some(libc::EPERM | libc::EACCES) => {
                "enforce needs CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN and CAP_NET_RAW outside any user namespace: use sudo (before Linux 5.11, also raise `ulimit -l`)"
            }
            Some(libc::ENOMEM | libc::E2BIG) => {
                "the kernel has too little memory for lists of this size"
            }
            Some(libc::EBUSY | libc::EEXIST) => {
                "another XDP program is attached, and is left in place; `ip link show` names it"
            }
            Some(libc::ENODEV) => "the interface is gone",
            _ => "this kernel may be too old; enforce needs Linux 5.10 or later, with BPF",
        };
        let cause = causes(&error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default();
        let verifier = error
            .to_string()
            .lines()
            .rev()
            .nth(1)
            .map(|line| format!(" ({line})"))
            .unwrap_or_default();
        Error::new(format!("{doing}: {cause}{verifier}; {advice}")).with_cause(error)
    }
}

/// An array map that this process owns.
type OwnedArray<T> = Array<aya::maps::MapData, T>;
