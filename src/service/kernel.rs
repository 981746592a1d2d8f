//! Enforcement by XDP: keeps the program attached, and adds its counts to the run's.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Enforcement, Enforcer};
use crate::base::log::{note, warn};
use crate::base::sync::lock;
use crate::capture::live::index_of;
use crate::pipeline::{HitReporter, State, Tally};
use crate::policy::{Match, Policy};
use crate::xdp::{Attachment, OBJECT, Program};
use crate::{Result, Timestamp};

pub(crate) struct Kernel(Mutex<Attached>);

struct Attached {
    program: Program,
    interfaces: Vec<Interface>,
    hits: HitReporter,
    tally: Tally,
    unparsed: u64,
    unsampled: u64,
    finished: bool,
}

struct Interface {
    name: String,
    attachment: Option<Attachment>,
    /// When attaching last failed.
    failed: Option<Instant>,
    mode: &'static str,
}

impl Kernel {
    /// Starts dropping on every interface, or on none.
    pub fn attach(interfaces: &[String], judged: Match, policy: &Policy) -> Result<Self> {
        let mut program = Program::load(OBJECT, judged, policy)?;
        let attach = |name: &String| {
            program.attach(name).map(|it| Interface {
                name: name.clone(),
                failed: None,
                mode: it.mode,
                attachment: Some(it),
            })
        };
        let interfaces = interfaces.iter().map(attach).collect::<Result<_>>()?;
        let tally = Tally::new(policy, policy.compiled.seed);
        Ok(Self(Mutex::new(Attached {
            program,
            interfaces,
            hits: HitReporter::default(),
            tally,
            unparsed: 0,
            unsampled: 0,
            finished: false,
        })))
    }
}

impl Enforcer for Kernel {
    fn set_lists(&self, policy: &Policy) -> Result<()> {
        lock(&self.0).program.set_lists(policy)
    }

    fn set_bans(&self, policy: &Policy) -> Result<()> {
        lock(&self.0).program.set_bans(policy)
    }

    fn poll(&self, state: &State) -> Result<()> {
        let mut attached = lock(&self.0);
        if attached.finished {
            return Ok(());
        }
        attached.follow_interfaces();
        attached.collect(state)
    }

    fn finish(&self, state: &State) -> Result<()> {
        let mut attached = lock(&self.0);
        attached.finished = true;
        attached
            .interfaces
            .iter_mut()
            .for_each(|interface| interface.attachment = None);
        attached.collect(state)?;
        attached.hits.advance(state, u64::MAX);
        Ok(())
    }

    fn status(&self) -> Enforcement {
        let attached = lock(&self.0);
        let modes = attached
            .interfaces
            .iter()
            .map(|interface| (interface.name.clone(), interface.mode))
            .collect();
        Enforcement {
            modes,
            unparsed_packets: attached.unparsed,
            map_bytes: attached.program.image_bytes.iter().sum(),
        }
    }
}

impl Attached {
    /// The program stays through down and up, but not when an interface is deleted and made anew.
    fn follow_interfaces(&mut self) {
        for interface in &mut self.interfaces {
            if interface
                .attachment
                .take_if(|attachment| attachment.interface.is_broken())
                .is_some()
            {
                interface.mode = "detached";
                warn(format_args!(
                    "{} is gone; dropping resumes when it is back",
                    interface.name
                ));
            }
            let is_due = interface
                .failed
                .is_none_or(|failed| failed.elapsed() >= Duration::from_secs(1));
            if interface.attachment.is_some() || !is_due || index_of(&interface.name).is_none() {
                continue;
            }
            match self.program.attach(&interface.name) {
                Ok(attachment) => {
                    note(format_args!(
                        "XDP on {} is now {}",
                        interface.name, attachment.mode
                    ));
                    (interface.mode, interface.failed) = (attachment.mode, None);
                    interface.attachment = Some(attachment);
                }
                Err(error) if interface.failed.replace(Instant::now()).is_none() => warn(error),
                Err(_) => {}
            }
        }
    }

    fn collect(&mut self, state: &State) -> Result<()> {
        let (now, policy) = (Timestamp::now(), state.policy_for_long());
        let (time, tally, counters) = (
            now.nanos().unwrap_or(0),
            &mut self.tally,
            &mut self.program.counters,
        );
        let counts = counters.read()?;
        // During a reload the kernel is a moment ahead, with list sets that can't be named yet.
        let is_known = |sets: &[_; 2]| sets.iter().all(|&set| policy.compiled.sets.has(set));
        if !counts.drops.iter().all(|(sets, _)| is_known(sets)) {
            return Ok(());
        }
        while let Some(sample) = counters.next_sample() {
            tally.top_blocked.add(
                sample.addresses[usize::from(sample.sets[0].is_empty())],
                sample.packets,
                sample.bytes,
            );
            if state.outlets.wants.events && is_known(&sample.sets) {
                self.hits
                    .see(state, &policy, time, sample.addresses, sample.sets);
            }
        }
        counters.tick()?;
        if state.outlets.wants.events {
            self.hits.leave_out(
                state,
                time,
                counts.unsampled - std::mem::replace(&mut self.unsampled, counts.unsampled),
            );
        }

        let before = tally.blocked;
        (tally.blocked, tally.blocked_bytes, tally.banned) = (0, 0, 0);
        tally.by_list.fill(0);
        counts
            .drops
            .into_iter()
            .for_each(|(sets, [packets, bytes])| {
                tally.count_blocked(&policy, sets, packets, bytes)
            });
        (tally.packets, tally.bytes, self.unparsed) =
            (tally.blocked, tally.blocked_bytes, counts.unparsed);
        if tally.blocked > before {
            tally.cover(now, now);
            state.note_dropped(now, tally.blocked - before, tally);
        }
        Ok(())
    }
}
