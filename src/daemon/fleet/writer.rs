//! Sends our changes to the server. What can't be sent waits, for as long as its record is kept.

use super::store::Store;
use super::{Fleet, RETRY, explain};
use crate::Result;
use crate::base::log::warn;
use crate::base::sync::lock;
use crate::control::{Now, Record};
use crate::daemon::Daemon;
use crate::daemon::owner::Owner;

const RECORDS_PER_CALL: usize = 500;

pub(super) fn run(daemon: &Daemon, fleet: &Fleet) -> Result<()> {
    let mut store = None;
    while daemon.is_running() {
        let _ = fleet.wakings.recv_timeout(RETRY);
        // Until the reader has joined, our clock is unchecked, and could expire others' bans.
        if !lock(&fleet.status).connected {
            daemon.call(forget_ended)?;
            continue;
        }
        // A connection that has lain idle may be dead, so a failure gets one try at once.
        let outcome = send(daemon, fleet, &mut store).or_else(|_| send(daemon, fleet, &mut store));
        let error = outcome.err().map(|error| error.to_string());
        let had_failed = std::mem::replace(&mut *lock(&fleet.send_error), error.clone()).is_some();
        if let Some(error) = error {
            daemon.call(forget_ended)?;
            if !had_failed {
                warn(format_args!(
                    "the fleet's server takes no change from here: {error}"
                ));
            }
        }
    }
    Ok(())
}

/// Keeps the outbox no larger than the bans.
fn forget_ended(owner: &mut Owner) -> Result<()> {
    let bans = owner.controller.bans();
    if let Some((outbox, _)) = &mut owner.outbox
        && outbox.len() > bans.all().len()
    {
        outbox.retain(|&entry| bans.get(entry).is_some());
    }
    Ok(())
}

fn send(daemon: &Daemon, fleet: &Fleet, store: &mut Option<Store>) -> Result<()> {
    let mut sent = Vec::new();
    loop {
        let (now, records) = daemon.call(move |owner| Ok(next_batch(owner, &sent)))?;
        if records.is_empty() {
            return Ok(());
        }
        let mut connected = store
            .take()
            .map_or_else(|| Store::connect(&fleet.client), Ok)
            .map_err(explain)?;
        connected.publish(&records, now).map_err(explain)?;
        *store = Some(connected);
        sent = records;
    }
}

/// Takes what has been `sent` out of the outbox, and gives what is next.
fn next_batch(owner: &mut Owner, sent: &[Record]) -> (Now, Vec<Record>) {
    let bans = owner.controller.bans();
    let mut records = Vec::new();
    if let Some((outbox, _)) = &mut owner.outbox {
        // An entry that changed meanwhile is still to be sent.
        for record in sent
            .iter()
            .filter(|&sent| bans.record(sent.entry) == Some(sent))
        {
            outbox.remove(&record.entry);
        }
        while outbox
            .first()
            .is_some_and(|&entry| bans.get(entry).is_none())
        {
            outbox.pop_first();
        }
        records.extend(
            outbox
                .iter()
                .filter_map(|&entry| bans.record(entry))
                .take(RECORDS_PER_CALL)
                .cloned(),
        );
    }
    (owner.clock.now(), records)
}
