//! Enforcement by XDP: keeps the program attached, and adds its counts to the run's.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Enforcement, Enforcer};
use crate::base::log::{note, warn};
use crate::base::sync::lock;
use crate::capture::live::index_of;
use crate::pipeline::{Handle, HitReporter, KernelReport, Tally, Wants};
use crate::policy::{Match, Policy};
use crate::xdp::{Attachment, Counters, OBJECT, Program};
use crate::{Result, Timestamp};

/// After this long, no packet is still in a program that has been replaced.
const REPLACED_PROGRAM_GRACE: Duration = Duration::from_millis(50);
const ATTACH_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Kernel(Mutex<Attached>);

struct Attached {
    judged: Match,
    program: Program,
    /// The counters of earlier programs, until they have been read for the last time.
    replaced: Vec<(Counters, Instant)>,
    interfaces: Vec<Interface>,
    drops: Drops,
    finished: bool,
}

struct Interface {
    name: String,
    attachment: Option<Attachment>,
    /// When attaching last failed.
    failed: Option<Instant>,
    mode: &'static str,
}

/// What all the programs so far have counted.
struct Drops {
    tally: Tally,
    hits: HitReporter,
    unparsed: u64,
    unpaired: u64,
}

impl Kernel {
    /// Starts dropping on every interface, or on none.
    pub fn attach(names: &[String], judged: Match, policy: &Policy) -> Result<Self> {
        let mut program = Program::load(OBJECT, judged, policy)?;
        let mut interfaces = Vec::new();
        for name in names {
            let attachment = program.attach(name)?;
            interfaces.push(Interface {
                name: name.clone(),
                failed: None,
                mode: attachment.mode,
                attachment: Some(attachment),
            });
        }
        let drops = Drops {
            tally: Tally::new(policy.compiled.seed),
            hits: HitReporter::default(),
            unparsed: 0,
            unpaired: 0,
        };
        Ok(Self(Mutex::new(Attached {
            judged,
            program,
            replaced: Vec::new(),
            interfaces,
            drops,
            finished: false,
        })))
    }
}

impl Enforcer for Kernel {
    fn set_lists(&self, policy: &Policy) -> Result<()> {
        let judged = lock(&self.0).judged;
        let program = Program::load(OBJECT, judged, policy)?;
        lock(&self.0).replace_program(program)
    }

    fn set_bans(&self, policy: &Policy) -> Result<()> {
        lock(&self.0).program.set_bans(policy)
    }

    fn poll(&self, run: &Handle) -> Result<()> {
        let mut attached = lock(&self.0);
        if attached.finished {
            return Ok(());
        }
        attached.follow_interfaces();
        attached.collect(run)
    }

    fn finish(&self, run: &Handle) -> Result<()> {
        let mut attached = lock(&self.0);
        attached.finished = true;
        for interface in &mut attached.interfaces {
            interface.attachment = None;
        }
        attached.collect(run)?;
        attached.drops.hits.flush(&run.outlets);
        Ok(())
    }

    fn status(&self) -> Enforcement {
        let attached = lock(&self.0);
        let interfaces = attached.interfaces.iter();
        Enforcement {
            modes: interfaces
                .map(|interface| (interface.name.clone(), interface.mode))
                .collect(),
            unparsed_packets: attached.drops.unparsed,
            map_bytes: attached.program.table_bytes(),
        }
    }
}

impl Attached {
    /// Puts `new` on every interface, or leaves the old program on all of them.
    fn replace_program(&mut self, mut new: Program) -> Result<()> {
        let attachments = || {
            self.interfaces
                .iter()
                .flat_map(|interface| &interface.attachment)
        };
        let outcome = attachments().try_for_each(|attachment| new.take_over(attachment));
        if outcome.is_ok() {
            std::mem::swap(&mut self.program, &mut new);
        } else {
            for attachment in attachments() {
                self.program.take_over(attachment).unwrap_or_else(warn);
            }
        }
        self.replaced.push((new.counters, Instant::now()));
        outcome
    }

    /// The program stays through down and up, but not when an interface is deleted and made anew.
    fn follow_interfaces(&mut self) {
        for interface in &mut self.interfaces {
            if interface
                .attachment
                .as_ref()
                .is_some_and(|it| it.interface.is_gone())
            {
                interface.attachment = None;
                interface.mode = "detached";
                warn(format_args!(
                    "{} is gone; dropping resumes when it is back",
                    interface.name
                ));
            }
            let is_due = interface
                .failed
                .is_none_or(|failed| failed.elapsed() >= ATTACH_RETRY);
            if interface.attachment.is_some() || !is_due || index_of(&interface.name).is_none() {
                continue;
            }
            match self.program.attach(&interface.name) {
                Ok(attachment) => {
                    note(format_args!(
                        "XDP on {} is now {}",
                        interface.name, attachment.mode
                    ));
                    interface.mode = attachment.mode;
                    interface.failed = None;
                    interface.attachment = Some(attachment);
                }
                Err(error) => {
                    if interface.failed.is_none() {
                        warn(error);
                    }
                    interface.failed = Some(Instant::now());
                }
            }
        }
    }

    fn collect(&mut self, run: &Handle) -> Result<()> {
        let started = Instant::now();
        let now = Timestamp::now();
        let before = self.drops.tally.blocked.packets;
        for (counters, _) in &mut self.replaced {
            self.drops.add(counters, now, run)?;
        }
        self.replaced
            .retain(|&(_, replaced_at)| started < replaced_at + REPLACED_PROGRAM_GRACE);
        self.drops.add(&mut self.program.counters, now, run)?;

        let tally = &mut self.drops.tally;
        let packets = tally.blocked.packets - before;
        if packets > 0 {
            tally.cover(now);
            let report = KernelReport {
                tally: tally.clone(),
                hits_left_out: self.drops.hits.left_out,
            };
            run.note_kernel_drops(now, packets, report);
        }
        Ok(())
    }
}

impl Drops {
    fn add(&mut self, counters: &mut Counters, now: Timestamp, run: &Handle) -> Result<()> {
        let counts = counters.take()?;
        let totals = counts.totals;
        let tally = &mut self.tally;
        tally.packets += totals.dropped.packets;
        tally.bytes += totals.dropped.bytes;
        tally.blocked.packets += totals.dropped.packets;
        tally.blocked.bytes += totals.dropped.bytes;
        tally.blocked.banned += totals.banned;
        tally.blocked.by_list.follow(counters.policy());
        for (cause, packets) in counts.by_cause {
            tally.blocked.by_list.add(counters.policy(), cause, packets);
        }
        self.unparsed += totals.unparsed;
        if self.unpaired == 0 && totals.unpaired > 0 {
            warn(
                "packets between two listed addresses come too fast, so some count only for the lists of their source",
            );
        }
        self.unpaired += totals.unpaired;

        let time = now.nanos().unwrap_or(0);
        let wants_hits = run.outlets.wants.includes(Wants::EVENTS);
        while let Some(sample) = counters.next_sample() {
            let blocked = sample.addresses[sample.cause.first_side()];
            tally
                .top_blocked
                .add(blocked, sample.amount.packets, sample.amount.bytes);
            if wants_hits {
                self.hits.see(
                    &run.outlets,
                    counters.policy(),
                    time,
                    sample.addresses,
                    sample.cause,
                );
            }
        }
        if wants_hits {
            self.hits.leave_out(&run.outlets, time, totals.unsampled);
        }
        counters.tick()
    }
}
