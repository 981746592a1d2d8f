//! The kernel's copy of a policy: an XDP program with its tables.
//!
//! New lists or rules are loaded as a new program, which then takes the old one's place on each
//! interface. The addresses, the rules and the bans each have an array of their own, and the new
//! program shares those that have not changed.
//!
//! Start at [`Program::load`], and at `filter.bpf.c` for the program itself. [`tables`] lays a
//! policy out in the structures of [`layout`]. An [`attachment`] holds the program on an interface,
//! and [`pins`] keep it there while no process runs. In the other direction, [`counts`] and
//! [`evidence`] read what the program has dropped.

mod addresses;
mod attachment;
mod causes;
mod compact;
mod counts;
mod evidence;
mod handover;
mod hook;
mod inside;
mod job;
mod layout;
#[cfg(test)]
mod link_tests;
#[cfg(test)]
mod loop_tests;
mod maps;
mod overrides;
mod pins;
#[cfg(test)]
mod rule_tests;
mod rules;
mod states;
mod sys;
mod tables;
#[cfg(test)]
mod tests;
mod timing;
mod zones;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use addresses::AddressCopy;
pub(crate) use addresses::Choices;
pub(crate) use attachment::{Attachment, remove_idle_filters};
use aya::maps::{Array, ArrayOfMaps, HashMap, Map, MapData, ProgramArray};
use aya::programs::{ProgramFd, Xdp};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader};
pub(crate) use counts::Counters;
pub(crate) use evidence::DropKind;
pub(crate) use inside::InsideHooks;
use job::Job;
pub(crate) use layout::Amount;
use layout::{Cell, EssentialKind, InsideSettings};
use maps::{FILLING, LOADING, failed, take_map, use_array};
use overrides::OverrideCopy;
pub(crate) use pins::Pins;
use rules::RuleCopy;
pub(crate) use states::States;
pub(crate) use sys::Mode;
pub(crate) use timing::Timing;
use zones::ZoneTable;

use crate::Result;
use crate::base::cpu::spawn_apart;
use crate::base::error::{Context, bail};
use crate::host::links::Framing;
use crate::host::zones::{MAX_ZONES, Zones};
use crate::policy::rules::{Essential, Essentials, Rules};
use crate::policy::{Match, Policy};

pub(crate) const OBJECT: &[u8] = aya::include_bytes_aligned!("filter.bpf.o");

/// The entry point for Ethernet, from Linux 5.18.
const FRAGS_ENTRY: &str = "bloomgate_frags";

/// The ring has room for 2,600 frames between two readings.
const FRAME_RING_BYTES: u32 = 4 << 20;

/// A loaded program. It judges packets only where it is attached.
pub(crate) struct Program {
    pub ebpf: Ebpf,
    addresses: Arc<AddressCopy>,
    rules: Option<RuleCopy>,
    override_holder: ArrayOfMaps<MapData, Array<MapData, Cell>>,
    /// This is `None` until there is a ban or an allow, which spares packets the lookup.
    overrides: Option<Arc<OverrideCopy>>,
    state_holder: ArrayOfMaps<MapData, Array<MapData, Cell>>,
    essentials: HashMap<MapData, layout::Essential, u8>,
    /// The present contents of the map `essentials`.
    known_essentials: Essentials,
    hook_programs: ProgramArray<MapData>,
    /// The descriptor of `hook_programs`, for pinning.
    hook_array: OwnedFd,
    /// The tc programs that the policy needs.
    jobs: Vec<Job>,
    /// The interfaces that lack the tc program for outgoing packets.
    blind_interfaces: HashMap<MapData, u32, u8>,
    zones: ZoneTable,
    pub counters: Counters,
}

impl Program {
    /// Loads `object` with the lists and rules of `policy`. `object` is [`OBJECT`], except in
    /// benchmarks.
    pub fn load(object: &[u8], choices: Choices, policy: &Policy) -> Result<Self> {
        let addresses = AddressCopy::of(&policy.compiled)?;
        let rules = policy.rules().map(RuleCopy::new).transpose()?;
        let mut settings = addresses.settings(choices, rules.as_ref().map(|copy| copy.settings));
        let learns_peers = policy.given_rules.needs_known_peers();
        settings.rules.learns_peers = learns_peers.into();
        let needs_egress =
            choices.judged != Match::Source || learns_peers || policy.given_rules.needs_direction();
        settings.inside = InsideSettings::new(choices.has_inside, &policy.given_rules);
        let jobs = [
            needs_egress.then_some(Job::Outgoing),
            choices.has_inside.then_some(Job::FromInside),
            (settings.inside.asks_replies != 0).then_some(Job::ToInside),
        ];
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        loader.override_global("settings", bytemuck::bytes_of(&settings), true);
        loader.map_max_entries("later_sets", policy.compiled.sets.len() as u32);
        let cpus = aya::util::nr_cpus()
            .map_err(|(_, error)| error)
            .at("counting the CPUs")?;
        loader.map_max_entries("drop_rows", (cpus * layout::DROP_ROWS_PER_CPU) as u32);
        // For a moment the trie has both the old networks and the new.
        loader.map_max_entries("zones", 2 * MAX_ZONES as u32);
        if choices.copies_frames {
            loader.map_max_entries("frame_copies", FRAME_RING_BYTES);
        }
        let has_unsure_rule = policy
            .rules()
            .is_some_and(|rules| rules.namings.iter().any(|naming| naming.is_unsure()));
        // A followed list is compiled as a missing one, and only the first sets have counters for its mark.
        let may_mark_later_sets = policy.compiled.sets.len() > layout::FIRST_SETS
            && policy.lists().iter().any(|list| list.is_missing());
        if choices.judged == Match::Either || has_unsure_rule || may_mark_later_sets {
            loader.map_max_entries("cause_counts", (cpus * layout::CAUSES_PER_CPU) as u32);
            loader.map_max_entries("pairs", causes::RING_BYTES);
        }
        let mut ebpf = loader.load(object).map_err(failed(LOADING))?;
        use_array(&mut ebpf, "tables", &addresses.array)?;
        if let Some(rules) = &rules {
            use_array(&mut ebpf, "rule_tables", &rules.array)?;
        }
        let Some(Map::ProgramArray(hook_array)) = ebpf.map("hook_programs") else {
            bail!("the XDP object has no map `hook_programs`")
        };
        Ok(Self {
            hook_array: hook_array
                .fd()
                .as_fd()
                .try_clone_to_owned()
                .map_err(failed(LOADING))?,
            addresses,
            rules,
            override_holder: take_map(&mut ebpf, "overrides")?,
            overrides: None,
            state_holder: take_map(&mut ebpf, "states")?,
            essentials: take_map(&mut ebpf, "essentials")?,
            known_essentials: Essentials::default(),
            hook_programs: take_map(&mut ebpf, "hook_programs")?,
            blind_interfaces: take_map(&mut ebpf, "blind_interfaces")?,
            jobs: jobs.into_iter().flatten().collect(),
            zones: ZoneTable::new(take_map(&mut ebpf, "zones")?),
            counters: Counters::new(&mut ebpf, policy)?,
            ebpf,
        })
    }

    /// Puts the bans and allows of `policy` in force. Its lists must be the ones that were loaded.
    /// If its table is the same as in the last call, `changed` are the slots that have been set
    /// since.
    ///
    /// `now_micros` is the present time on the clock by which the bans end.
    pub fn set_overrides(
        &mut self,
        policy: &Policy,
        changed: &[usize],
        now_micros: u64,
    ) -> Result<()> {
        let table = &policy.overrides;
        let boot_time = sys::boot_time(now_micros);
        let current = self
            .overrides
            .as_ref()
            .filter(|copy| Arc::ptr_eq(&copy.table, table));
        self.addresses.update_prefilter();
        if let Some(copy) = current {
            copy.update(changed.iter().copied(), boot_time);
        } else if self.overrides.is_some()
            || !table.is_unused::<u32>()
            || !table.is_unused::<u128>()
        {
            self.use_overrides(Arc::new(OverrideCopy::new(table, boot_time)?))?;
        }
        Ok(())
    }

    /// Does the same as [`Self::set_overrides`] for a program that is to replace `old`. If the
    /// table of bans is the same, both programs read one copy of it.
    pub fn inherit_overrides(
        &mut self,
        old: Option<&Self>,
        policy: &Policy,
        now_micros: u64,
    ) -> Result<()> {
        let shared = old
            .and_then(|old| old.overrides.as_ref())
            .filter(|copy| Arc::ptr_eq(&copy.table, &policy.overrides));
        let Some(copy) = shared else {
            return self.set_overrides(policy, &[], now_micros);
        };
        // The old program may not have been told of the latest changes.
        self.addresses.update_prefilter();
        copy.update(0..copy.table.slot_count(), sys::boot_time(now_micros));
        self.use_overrides(Arc::clone(copy))
    }

    fn use_overrides(&mut self, copy: Arc<OverrideCopy>) -> Result<()> {
        let swapped = self.override_holder.set(0, &copy.array, 0);
        swapped.map_err(failed("swapping the kernel's bans"))?;
        self.overrides = Some(copy);
        Ok(())
    }

    /// Gives the rules the ends that they have in `rules`, which must otherwise equal the loaded
    /// rules. `now_micros` is the present time on the clock by which they end. Until the first
    /// call, no rule ends.
    pub fn set_rule_ends(&mut self, rules: &Rules, now_micros: u64) -> Result<()> {
        match &self.rules {
            Some(copy) => copy.set_ends(rules, now_micros),
            None if rules.is_empty() => Ok(()),
            None => bail!("setting the ends of rules: the kernel has no rules"),
        }
    }

    pub fn use_states(&mut self, states: &States) -> Result<()> {
        for (position, array) in states.arrays() {
            self.state_holder
                .set(position, array, 0)
                .map_err(failed(FILLING))?;
        }
        Ok(())
    }

    pub fn set_essentials(&mut self, essentials: &Essentials) -> Result<()> {
        for gone in self
            .known_essentials
            .0
            .extract_if(.., |known| !essentials.0.contains(known))
        {
            self.essentials
                .remove(&essential_key(gone))
                .map_err(failed(FILLING))?;
        }
        for new in essentials.0.difference(&self.known_essentials.0.clone()) {
            self.essentials
                .insert(essential_key(*new), 1, 0)
                .map_err(failed(
                    "sparing this host's sessions, resolvers and gateways",
                ))?;
            self.known_essentials.0.insert(*new);
        }
        Ok(())
    }

    pub fn set_zones(&mut self, zones: &Zones) -> Result<()> {
        self.zones.set(zones)
    }

    /// The kernel memory that the lists, the rules and the bans take.
    pub fn table_bytes(&self) -> u64 {
        let rule_bytes = self.rules.as_ref().map_or(0, RuleCopy::len_bytes);
        let override_bytes = self.overrides.as_deref().map_or(0, OverrideCopy::len_bytes);
        (self.addresses.len_bytes + rule_bytes + override_bytes) as u64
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

    /// Makes the kernel verify the entry points that nearly every interface needs. This takes a
    /// while.
    pub fn verify(&mut self) -> Result<()> {
        self.verify_side_by_side();
        for job in self.jobs.clone() {
            self.hook_entry(job, Framing::Ethernet)?;
        }
        self.descriptor_for(Framing::Ethernet).map(drop)
    }

    /// Gives each entry point a thread, since the verifier takes as long for one as for another.
    /// An entry point that fails here stays unloaded, so its first use gives the error.
    fn verify_side_by_side(&mut self) {
        let mut names = Vec::from_iter(self.jobs.iter().map(|job| job.entry(Framing::Ethernet)));
        names.push(FRAGS_ENTRY.into());
        let entries = self.ebpf.programs_mut();
        let wanted = entries.filter(|(name, _)| names.iter().any(|it| it == name));
        std::thread::scope(|scope| {
            for (steps, (_, entry)) in wanted.enumerate() {
                let load = move || match entry {
                    aya::programs::Program::Xdp(entry) => entry.load(),
                    aya::programs::Program::SchedClassifier(entry) => entry.load(),
                    _ => Ok(()),
                };
                let thread = std::thread::Builder::new().name("verify".into());
                let _ = spawn_apart(steps, load, |work| thread.spawn_scoped(scope, work));
            }
        });
    }

    /// Does the same as [`Self::entry`] for a tc program.
    pub fn classifier(&mut self, name: &str) -> Result<&mut aya::programs::SchedClassifier> {
        let Some(aya::programs::Program::SchedClassifier(entry)) = self.ebpf.program_mut(name)
        else {
            bail!("the XDP object has no program `{name}`")
        };
        if entry.fd().is_err() {
            entry.load().map_err(failed(LOADING))?;
        }
        Ok(entry)
    }

    /// Marks an interface as lacking the tc program, or as having it again. While an interface is
    /// blind, no rule blocks a packet there that may be a reply.
    fn set_blind(&mut self, interface_index: u32, is_blind: bool) -> Result<()> {
        if is_blind {
            let inserted = self.blind_interfaces.insert(interface_index, 1, 0);
            return inserted.map_err(failed(FILLING));
        }
        // Most interfaces were never in the map.
        let _ = self.blind_interfaces.remove(&interface_index);
        Ok(())
    }

    fn hook_entry(&mut self, job: Job, framing: Framing) -> Result<&ProgramFd> {
        let entry = self.classifier(&job.entry(framing))?;
        entry.fd().map_err(failed(LOADING))
    }

    /// Returns a stub that calls a tc program, and the array through which it calls.
    fn hook_stub(&mut self, job: Job, framing: Framing) -> Result<(ProgramFd, OwnedFd)> {
        let position = 2 * job as u32 + u32::from(framing != Framing::Ethernet);
        let stub = self
            .classifier(&format!("{}_stub", job.entry(framing)))?
            .fd()
            .map_err(failed(LOADING))?
            .try_clone()
            .map_err(failed(LOADING))?;
        let program = self
            .hook_entry(job, framing)?
            .try_clone()
            .map_err(failed(LOADING))?;
        self.hook_programs
            .set(position, &program, 0)
            .map_err(failed(LOADING))?;
        Ok((stub, self.hook_array.try_clone().map_err(failed(LOADING))?))
    }

    fn descriptor_for(&mut self, framing: Framing) -> Result<BorrowedFd<'_>> {
        let entry = match framing {
            // An older kernel refuses the flag that this entry point is loaded with.
            Framing::Ethernet if self.entry(FRAGS_ENTRY).is_ok() => FRAGS_ENTRY,
            Framing::Ethernet => "bloomgate",
            _ if shows_outer_headers(framing) => "bloomgate_wrapped",
            _ => "bloomgate_raw",
        };
        Ok(self.entry(entry)?.fd().map_err(failed(LOADING))?.as_fd())
    }
}

/// Before Linux 5.14, ipip and sit devices show a packet with its outer headers still in front.
fn shows_outer_headers(framing: Framing) -> bool {
    framing == Framing::Tunnelled
        && KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(5, 14, 0))
}

fn essential_key(essential: Essential) -> layout::Essential {
    let (kind, address, peer_port, own_port) = match essential {
        Essential::Resolver(address) => (EssentialKind::Resolver, address, 0, 0),
        Essential::Gateway(address) => (EssentialKind::Gateway, address, 0, 0),
        Essential::Own(address) => (EssentialKind::Own, address, 0, 0),
        Essential::Session {
            peer,
            peer_port,
            own_port,
        } => (EssentialKind::Session, peer, peer_port, own_port),
    };
    layout::Essential {
        address: layout::Address::of(address),
        is_v6: address.is_ipv6().into(),
        kind: kind as u16,
        peer_port,
        own_port,
    }
}
