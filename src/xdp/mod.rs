//! The kernel's copy of a policy: an XDP program with its tables.
//!
//! New lists are loaded as a new program, which then takes the old one's place on each interface.

mod counts;
mod layout;
mod sys;
mod tables;
#[cfg(test)]
mod tests;

use std::error::Error as StdError;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Array, ArrayOfMaps, IterableMap, Map, MapData};
use aya::programs::Xdp;
use aya::{Ebpf, EbpfLoader};
pub(crate) use counts::Counters;
use layout::Cell;
use sys::{Link, Mapping, Mode};
use tables::Tables;

use crate::base::error::{bail, causes};
use crate::capture::live::{Framing, InterfaceWatch};
use crate::policy::{Match, Policy};
use crate::{Error, Result};

pub(crate) const OBJECT: &[u8] = aya::include_bytes_aligned!("filter.bpf.o");

const LOADING: &str = "loading the XDP program";
const FILLING: &str = "making the kernel's tables";
/// Room for 262,144 packets between two readings.
const PAIR_RING_BYTES: u32 = 4 << 20;

/// A loaded program. It judges packets only where it is attached.
pub(crate) struct Program {
    pub ebpf: Ebpf,
    tables: Array<MapData, Cell>,
    bans: ArrayOfMaps<MapData, Array<MapData, Cell>>,
    list_bytes: usize,
    ban_bytes: usize,
    pub counters: Counters,
}

/// Holds a program on an interface. The kernel detaches it when this goes, or the process does.
pub(crate) struct Attachment {
    link: Link,
    /// The entry point for this interface's frames.
    entry: &'static str,
    pub interface: InterfaceWatch,
    pub mode: &'static str,
}

impl Program {
    /// Loads `object`, which is [`OBJECT`] but in benchmarks, with the lists and bans of `policy`.
    pub fn load(object: &[u8], judged: Match, policy: &Policy) -> Result<Self> {
        let (tables, settings) = Tables::of_lists(policy, judged)?;
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        loader.override_global("settings", bytemuck::bytes_of(&settings), true);
        loader.map_max_entries("tables", tables.cells as u32);
        loader.map_max_entries("later_sets", policy.compiled.sets.len() as u32);
        if judged == Match::Either {
            loader.map_max_entries("pairs", PAIR_RING_BYTES);
        }
        let mut ebpf = loader.load(object).map_err(failed(LOADING))?;
        let mut program = Self {
            tables: take_map(&mut ebpf, "tables")?,
            bans: take_map(&mut ebpf, "bans")?,
            list_bytes: tables.len_bytes(),
            ban_bytes: 0,
            counters: Counters::new(&mut ebpf, policy)?,
            ebpf,
        };
        fill(&program.tables, &tables)?;
        program.set_bans(policy)?;
        Ok(program)
    }

    /// Puts the bans of `policy` in force. Its lists are those that were loaded.
    pub fn set_bans(&mut self, policy: &Policy) -> Result<()> {
        // From linux/bpf.h.
        const MMAPABLE: u32 = 1 << 10;
        const INNER_MAP: u32 = 1 << 12;
        // Until there is a ban, packets are spared the lookup.
        if self.ban_bytes == 0 && policy.bans.is_empty() {
            return Ok(());
        }
        let bans = Tables::of_bans(policy);
        let array =
            Array::create(bans.cells as u32, MMAPABLE | INNER_MAP).map_err(failed(FILLING))?;
        fill(&array, &bans)?;
        // Bans only add bits to the prefilter, so it can be overwritten while packets probe it.
        fill(
            &self.tables,
            &Tables::of_prefilter(&policy.compiled.prefilter).0,
        )?;
        self.bans
            .set(0, &array, 0)
            .map_err(failed("swapping the kernel's bans"))?;
        self.ban_bytes = bans.len_bytes();
        Ok(())
    }

    /// The kernel memory that the lists and the bans take.
    pub fn table_bytes(&self) -> u64 {
        (self.list_bytes + self.ban_bytes) as u64
    }

    /// One of the object's entry points, verified by the kernel on first use.
    pub fn entry(&mut self, name: &str) -> Result<&mut Xdp> {
        let Some(aya::programs::Program::Xdp(entry)) = self.ebpf.program_mut(name) else {
            bail!("the XDP object has no program `{name}`")
        };
        if entry.fd().is_err() {
            entry.load().map_err(failed(LOADING))?;
        }
        Ok(entry)
    }

    fn descriptor(&mut self, entry: &str) -> Result<BorrowedFd<'_>> {
        Ok(self.entry(entry)?.fd().map_err(failed(LOADING))?.as_fd())
    }

    /// Attaches in the driver where it can, and else generically. It never replaces a program.
    pub fn attach(&mut self, name: &str) -> Result<Attachment> {
        let doing = format!("attaching XDP to {name}");
        let interface = InterfaceWatch::new(name).map_err(failed(&doing))?;
        let entry = match interface.framing().map_err(failed(&doing))? {
            Framing::Ethernet => "bloomgate",
            Framing::Raw => "bloomgate_raw",
            Framing::Other => bail!(
                "{doing}: the kernel program reads only Ethernet and raw IP, and this link is neither; use monitor"
            ),
        };
        let program = self.descriptor(entry)?;
        let (link, mode) = match Link::attach(program, interface.index, Mode::Native) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST)) => (
                Link::attach(program, interface.index, Mode::Generic),
                "generic",
            ),
            native => (native, "native"),
        };
        Ok(Attachment {
            link: link.map_err(failed(&doing))?,
            entry,
            interface,
            mode,
        })
    }

    /// Takes the place of the program that is attached. If that fails, the old one stays.
    pub fn take_over(&mut self, attachment: &Attachment) -> Result<()> {
        match attachment.link.update(self.descriptor(attachment.entry)?) {
            // The interface has gone, and is attached afresh if it comes back.
            Err(error) if error.raw_os_error() == Some(libc::ENOLINK) => Ok(()),
            outcome => outcome.map_err(failed("swapping the XDP program")),
        }
    }
}

fn fill(array: &Array<MapData, Cell>, tables: &Tables<'_>) -> Result<()> {
    let mapping = Mapping::new(array.map(), tables.len_bytes()).map_err(failed(FILLING))?;
    tables.write_to(mapping.words());
    Ok(())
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
